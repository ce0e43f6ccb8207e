package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/podinfo"
)

func unreadySince(pod *corev1.Pod) time.Time {
	if c := podinfo.Condition(pod, corev1.PodReady); c.LastTransitionTime.After(pod.CreationTimestamp.Time) {
		return c.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}

// failingContainer returns why a container cannot run, if waiting will not help.
func failingContainer(pod *corev1.Pod) string {
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			if waiting := statuses[i].State.Waiting; waiting != nil {
				switch waiting.Reason {
				case "CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError":
					return waiting.Reason
				}
			}
		}
	}
	return ""
}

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

// dueToGo returns when a terminating pod should have gone. The kubelet's last
// delete moves deletionTimestamp back, so the containers' end counts too.
func dueToGo(pod *corev1.Pod) time.Time {
	due := pod.DeletionTimestamp.Time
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
