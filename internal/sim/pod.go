package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Finished reports whether a pod is in a terminal phase.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Active reports whether a pod has neither finished nor been deleted.
func Active(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !Finished(pod) }

// Ready reports whether a pod's Ready condition is true.
func Ready(pod *corev1.Pod) bool {
	return condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// Stopped reports whether the kubelet has stopped a pod's containers.
func Stopped(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return Finished(pod) || len(statuses) > 0 && statuses[0].State.Terminated != nil
}

// Mounted reports whether the kubelet has mounted a pod's volumes and not yet
// unmounted them. A deleted pod has them until the kubelet's own last delete.
func Mounted(pod *corev1.Pod) bool {
	if Finished(pod) {
		return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds > 0
	}
	return pod.Status.Phase == corev1.PodRunning || len(pod.Status.ContainerStatuses) > 0
}

var noCondition corev1.PodCondition

func condition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == kind {
			return &pod.Status.Conditions[i]
		}
	}
	return &noCondition
}

func (c *Cluster) setCondition(pod *corev1.Pod, kind corev1.PodConditionType, holds bool, reason, message string) {
	next := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: message, LastTransitionTime: c.now()}
	if holds {
		next.Status = corev1.ConditionTrue
	}
	others := slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(o corev1.PodCondition) bool { return o.Type == kind })
	pod.Status.Conditions = append(others, next)
}

func boundAt(pod *corev1.Pod) time.Time {
	if scheduled := condition(pod, corev1.PodScheduled); scheduled.Status == corev1.ConditionTrue {
		return scheduled.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}

// PodsOn returns the pods that are bound to a node.
func (c *Cluster) PodsOn(node string) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, pod := range c.Pods {
		if pod.Spec.NodeName == node {
			pods = append(pods, pod)
		}
	}
	return pods
}

func ownedBy(pod *corev1.Pod, owner metav1.Object) bool {
	return len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].UID == owner.GetUID()
}

func matches(selector *metav1.LabelSelector, set map[string]string) bool {
	if selector == nil {
		return false
	}
	if len(selector.MatchExpressions) > 0 {
		s, err := metav1.LabelSelectorAsSelector(selector)
		return err == nil && s.Matches(labels.Set(set))
	}
	return hasLabels(set, selector.MatchLabels)
}

func hasLabels(set, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, ok := set[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// Tolerates reports whether a taint lets a pod with this spec onto its node.
func Tolerates(spec *corev1.PodSpec, taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectPreferNoSchedule || slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
			(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
	})
}
