package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// The Verdict.Rule of each built-in filter.
const (
	RuleMirror          = "Mirror"
	RuleDaemonSet       = "DaemonSet"
	RuleFinished        = "Finished"
	RuleUnmanaged       = "Unmanaged"
	RuleLocalStorage    = "LocalStorage"
	RuleLongTerminating = "LongTerminating"
	RuleSelector        = "Selector"
	RuleOwnPod          = "OwnPod"
	RuleDefault         = "Default"
)

// SkipMirrorPods skips the API's copies of static pods, which the kubelet
// would put back at once.
func SkipMirrorPods() PodFilter { return PodFilterFunc(skipMirror) }

func skipMirror(pod *corev1.Pod, _ Context) Verdict {
	if podinfo.Mirror(pod) {
		return Verdict{Decision: Skip, Rule: RuleMirror, Reason: "it mirrors a static pod"}
	}
	return Verdict{}
}

// SkipDaemonSetPods skips the pods of a live DaemonSet in every phase. Failed
// ones are included, as the DaemonSet answers each removal with another pod.
// A DaemonSet that was not read counts as live.
func SkipDaemonSetPods() PodFilter { return PodFilterFunc(skipDaemonSet) }

func skipDaemonSet(pod *corev1.Pod, ctx Context) Verdict {
	if owner := podinfo.DaemonSet(pod); owner != nil && !daemonSetGone(pod, owner, ctx) {
		return Verdict{Decision: Skip, Rule: RuleDaemonSet, Reason: "DaemonSet " + owner.Name + " would put it back"}
	}
	return Verdict{}
}

// daemonSetGone is false for the DaemonSets of other API groups, which cannot be looked up.
func daemonSetGone(pod *corev1.Pod, owner *metav1.OwnerReference, ctx Context) bool {
	if ctx.Snapshot == nil || owner.APIVersion != "apps/v1" && owner.APIVersion != "" {
		return false
	}
	daemonSet, read := ctx.Snapshot.DaemonSet(pod.Namespace, owner.Name)
	return read && daemonSet == nil
}

// EvictFinishedPods evicts Succeeded and Failed pods, which have nothing to lose.
func EvictFinishedPods() PodFilter { return PodFilterFunc(evictFinished) }

func evictFinished(pod *corev1.Pod, _ Context) Verdict {
	if podinfo.Finished(pod) {
		return Verdict{Decision: Evict, Rule: RuleFinished, Reason: "it has finished"}
	}
	return Verdict{}
}

// RefuseUnmanagedPods refuses pods that no controller would replace, unless
// they have finished or are terminating already.
func RefuseUnmanagedPods() PodFilter { return PodFilterFunc(refuseUnmanaged) }

func refuseUnmanaged(pod *corev1.Pod, ctx Context) Verdict {
	if !podinfo.Active(pod) {
		return Verdict{}
	}
	reason := "it has no controller, so nothing would replace it"
	if owner := podinfo.DaemonSet(pod); owner != nil && daemonSetGone(pod, owner, ctx) {
		reason = "its DaemonSet " + owner.Name + " is gone, so nothing would replace it"
	} else if metav1.GetControllerOfNoCopy(pod) != nil {
		return Verdict{}
	}
	return Verdict{Decision: Refuse, Rule: RuleUnmanaged, Reason: reason,
		Remedy: "Delete the pod, or allow the eviction of unmanaged pods."}
}

// RefuseLocalStorage refuses pods whose emptyDir data would be lost, unless
// they have finished or are terminating already.
func RefuseLocalStorage() PodFilter { return PodFilterFunc(refuseLocalStorage) }

func refuseLocalStorage(pod *corev1.Pod, _ Context) Verdict {
	if !podinfo.Active(pod) {
		return Verdict{}
	}
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.EmptyDir != nil {
			return Verdict{Decision: Refuse, Rule: RuleLocalStorage,
				Reason: "the data in its emptyDir volume " + v.Name + " would be lost",
				Remedy: "Delete the pod, or allow the eviction of pods with local storage."}
		}
	}
	return Verdict{}
}

// SkipLongTerminating stops waiting for a pod once its deletionTimestamp, which
// is the end of its grace period, is more than after in the past.
func SkipLongTerminating(after time.Duration) PodFilter {
	return PodFilterFunc(func(pod *corev1.Pod, ctx Context) Verdict {
		if pod.DeletionTimestamp != nil && ctx.Now.Sub(pod.DeletionTimestamp.Time) > after {
			return Verdict{Decision: Skip, Rule: RuleLongTerminating, Reason: "it is terminating, long past its grace period"}
		}
		return Verdict{}
	})
}

// EvictOwnPodLast evicts the drainer's own pod after all others. Its
// replacement resumes the drain from the stored Progress.
func EvictOwnPodLast(namespace, name string) PodFilter {
	return ownPod(namespace, name, Evict, OrderLast)
}

// SkipOwnPod leaves the drainer's own pod on the node.
func SkipOwnPod(namespace, name string) PodFilter { return ownPod(namespace, name, Skip, 0) }

func ownPod(namespace, name string, decision Decision, order int32) PodFilter {
	return PodFilterFunc(func(pod *corev1.Pod, _ Context) Verdict {
		if pod.Namespace == namespace && pod.Name == name {
			return Verdict{Decision: decision, Order: order, Rule: RuleOwnPod, Reason: "it runs this drain"}
		}
		return Verdict{}
	})
}
