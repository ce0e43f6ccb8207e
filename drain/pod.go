package drain

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/podinfo"
)

func hasClaim(pod *corev1.Pod) bool {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.PersistentVolumeClaim != nil || v.Ephemeral != nil {
			return true
		}
	}
	return false
}

// unschedulable reports whether the scheduler has refused the pod, and is not
// making room by preemption.
func unschedulable(pod *corev1.Pod) bool {
	return podinfo.Condition(pod, corev1.PodScheduled).Status == corev1.ConditionFalse && pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == ""
}

// dueToGo returns when a terminating or finished pod should have gone. The kubelet's last
// delete moves deletionTimestamp back, so the containers' end counts too.
func dueToGo(pod *corev1.Pod) time.Time {
	due := ptr.Deref(pod.DeletionTimestamp, metav1.Time{}).Time
	for i := range pod.Status.ContainerStatuses {
		if t := pod.Status.ContainerStatuses[i].State.Terminated; t != nil && t.FinishedAt.After(due) {
			due = t.FinishedAt.Time
		}
	}
	return due
}

// forceDeleted is asked of terminating pods. It includes one whose delete the Snapshot does not show yet.
func forceDeleted(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil || ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0
}

// namesClaim is false for the claim of a generic ephemeral volume, which ends with the pod.
func namesClaim(pod *corev1.Pod, claim string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
	})
}
