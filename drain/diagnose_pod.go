package drain

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/nodeinfo"
	"github.com/drainkit/drainkit/internal/podinfo"
)

func refusedByFilter(in *inquiry, w wait) link {
	fixes := []Fix{{Kind: FixChangePolicy, Object: w.pod.ref}}
	// What a host's own filter protects is not ours to offer up.
	if rule := w.pod.verdict.Rule; rule == RuleUnmanaged || rule == RuleLocalStorage {
		fixes = append(fixes, in.deletion(w.pod, "What the pod holds is lost.")...)
	}
	return link{evident: in.now, Blocker: Blocker{
		Reason: cmp.Or(w.pod.verdict.Blocker, ReasonRefused),
		Proven: !podinfo.Terminating(w.pod.obj),
		Chain:  []Cause{{w.pod.ref, cmp.Or(w.pod.verdict.Reason, "a filter refuses it")}},
		Remedy: cmp.Or(w.pod.verdict.Remedy, "Remove the pod, or what makes the filter refuse it."),
		Fixes:  fixes,
	}}
}

func allowanceSpent(in *inquiry, w wait) link {
	_, spare := in.progress.unspent()
	return link{evident: in.now, Blocker: Blocker{
		Reason: ReasonReturning,
		// While any spare is left, the arrival of another replica may admit it.
		Proven: spare == 0 && !podinfo.Terminating(w.pod.obj),
		Chain:  []Cause{{w.pod.ref, keepsReturning}},
		Remedy: "Stop the workload from tolerating the cordon or setting nodeName and delete the pod, or skip it with a filter.",
		Fixes:  []Fix{{Kind: FixChangePolicy, Object: w.pod.ref}},
	}}
}

func podsWaitForEachOther(in *inquiry, w wait) link {
	b := Blocker{Reason: ReasonDependencyCycle, Proven: true,
		Remedy: "Evict one pod of the cycle by hand, or remove one of the dependencies."}
	for _, s := range *w.cycle {
		b.Chain = append(b.Chain, Cause{s.from.ref, "waits for " + s.on.ref.path() + " (" + s.reason + ")"})
		// A node plugin drops out of the cycle if one of its users comes to stay,
		// and a finished pod when its controller clears it away.
		b.Proven = b.Proven && !s.guessed && !podinfo.Finished(s.from.obj) && !slices.ContainsFunc(s.from.services, isLocal)
	}
	first := slices.Index(b.Chain, slices.MinFunc(b.Chain, func(x, y Cause) int { return x.Object.Compare(y.Object) }))
	b.Chain = slices.Concat(b.Chain[first:], b.Chain[:first])
	b.Fixes = []Fix{{Kind: FixChangePolicy, Object: b.Chain[0].Object}}
	return link{Blocker: b, evident: in.now}
}

func stillRunning(in *inquiry, w wait) link {
	l := link{Blocker: Blocker{
		Reason: ReasonNotCompleted,
		Chain:  []Cause{{w.pod.ref, "it has not completed: " + cmp.Or(w.pod.verdict.Reason, "the policy waits for it")}},
		Remedy: "Let the pod finish, or delete it.",
	}}
	if in.reports(l) {
		l.Fixes = append([]Fix{{Kind: FixWait, Object: w.pod.ref}}, in.deletion(w.pod, "Its unfinished work is lost.")...)
	}
	return l
}

func hasLongGrace(s *scene, pod *corev1.Pod) bool {
	return float64(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) > s.policy.StallAfter.Seconds()
}

func graceEnds(pod *corev1.Pod) string {
	return "its grace period ends at " + timestamp(pod.DeletionTimestamp.Time)
}

func withinGrace(_ *inquiry, w wait) link {
	b := Blocker{Reason: ReasonLongGrace, Chain: []Cause{{w.pod.ref, "it is terminating, and " + graceEnds(w.pod.obj)}}}
	b.remedy("Wait for the pod to stop, or shorten its grace period.", Fix{Kind: FixWait, Object: w.pod.ref},
		commandFix(FixShortenGrace, w.pod.ref, "Its containers are killed, whatever they are doing.", "delete", "--grace-period=1", "--wait=false"))
	return link{Blocker: b}
}

const (
	remedyFinalizer = "Have the controller that owns the finalizer finish its work. A drain never removes one."
	remedyStuck     = "Check the kubelet, the pod's volumes, and admission webhooks on pod deletion."
	detailStuck     = "it is still terminating after its grace period"
)

func finalizersOf(pod *corev1.Pod) string {
	return "it is held by the finalizer " + strings.Join(slices.Sorted(slices.Values(pod.Finalizers)), ", ")
}

func heldByFinalizer(in *inquiry, w wait) link {
	pod := w.pod.obj
	// Until the kubelet's own delete, which has no grace, the kubelet may not be done.
	if len(pod.Finalizers) == 0 || !forceDeleted(pod) && (nodeinfo.Down(in.node) || podinfo.RunsContainers(pod) || mayUseCSI(pod)) {
		return link{}
	}
	return link{evident: after(w.since, finalizerPatience), Blocker: Blocker{
		Reason: ReasonFinalizer,
		Chain:  []Cause{{w.pod.ref, finalizersOf(pod)}},
		Remedy: remedyFinalizer,
	}}
}

func outlivesGrace(in *inquiry, w wait) link {
	b := Blocker{Reason: ReasonStuckTerminating, Chain: []Cause{{w.pod.ref, detailStuck}}, Remedy: remedyStuck}
	if nodeinfo.Down(in.node) {
		nodeDown(&b, in.node)
	} else {
		nodeAils(&b, in.node)
	}
	return link{Blocker: b, evident: after(w.since, terminationPatience)}
}
