package podinfo

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// RunsContainers reports whether the status shows any container running.
func RunsContainers(pod *corev1.Pod) bool {
	running := func(s corev1.ContainerStatus) bool { return s.State.Running != nil }
	return slices.ContainsFunc(pod.Status.ContainerStatuses, running) || slices.ContainsFunc(pod.Status.InitContainerStatuses, running)
}

// Failing returns why a container cannot run, if waiting will not help.
func Failing(pod *corev1.Pod) string {
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			if waiting := statuses[i].State.Waiting; waiting != nil {
				switch waiting.Reason {
				case "CrashLoopBackOff", "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError":
					return waiting.Reason
				}
			}
		}
	}
	return ""
}

// ReadySince returns when the pod's readiness last changed, or else its creation.
func ReadySince(pod *corev1.Pod) time.Time {
	if c := Condition(pod, corev1.PodReady); c.LastTransitionTime.After(pod.CreationTimestamp.Time) {
		return c.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}

// Trouble says what keeps a pod from serving, to follow its name. With passing
// set, that may be an ordinary start or stop, which began at since.
func Trouble(pod *corev1.Pod) (trouble string, passing bool, since time.Time) {
	since = ReadySince(pod)
	switch scheduled := Condition(pod, corev1.PodScheduled); {
	case Terminating(pod):
		return "is terminating", true, pod.DeletionTimestamp.Time
	case Finished(pod):
		return "has ended: " + cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), false, since
	case Failing(pod) != "":
		return "is not Ready: " + Failing(pod), false, since
	case pod.Spec.NodeName != "":
		return "is not Ready", true, since
	case scheduled.Status == corev1.ConditionFalse && pod.Status.NominatedNodeName == "":
		// The scheduler writes this just before it nominates a node.
		return "cannot be scheduled: " + cmp.Or(scheduled.Message, scheduled.Reason), true, since
	}
	return "waits to be scheduled", true, since
}
