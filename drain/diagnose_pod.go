package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drainkit/drainkit/internal/nodeinfo"
	"github.com/drainkit/drainkit/internal/podinfo"
)

func refusedByFilter(in *inquiry, w wait) link {
	return link{evident: in.now, Blocker: Blocker{
		Reason: cmp.Or(w.pod.verdict.Blocker, ReasonRefused),
		Proven: !podinfo.Terminating(w.pod.obj),
		Chain:  []Cause{{w.pod.ref, cmp.Or(w.pod.verdict.Reason, "a filter refuses it")}},
		Remedy: cmp.Or(w.pod.verdict.Remedy, "Remove the pod, or what makes the filter refuse it."),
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
	return link{Blocker: b, evident: in.now}
}

func stillRunning(_ *inquiry, w wait) link {
	return link{Blocker: Blocker{
		Reason: ReasonNotCompleted,
		Chain:  []Cause{{w.pod.ref, "it has not completed: " + cmp.Or(w.pod.verdict.Reason, "the policy waits for it")}},
		Remedy: "Let the pod finish, or delete it.",
	}}
}

func heldByFinalizer(in *inquiry, w wait) link {
	pod := w.pod.obj
	// Until the kubelet's own delete, which has no grace, the kubelet may not be done.
	if len(pod.Finalizers) == 0 || !forceDeleted(pod) && (nodeinfo.Down(in.node) || podinfo.RunsContainers(pod) || mayUseCSI(pod)) {
		return link{}
	}
	return link{evident: after(w.since, finalizerPatience), Blocker: Blocker{
		Reason: ReasonFinalizer,
		Chain:  []Cause{{w.pod.ref, "it is held by the finalizer " + strings.Join(slices.Sorted(slices.Values(pod.Finalizers)), ", ")}},
		Remedy: "Have the controller that owns the finalizer finish its work. A drain never removes one.",
	}}
}

func kubeletDown(in *inquiry, w wait) link {
	if !nodeinfo.Down(in.node) {
		return link{}
	}
	l := outlivesGrace(in, w)
	l.Chain = append(l.Chain, Cause{RefTo(in.node), fmt.Sprintf("its Ready condition is %s", nodeinfo.Readiness(in.node).Status)})
	l.Remedy = "Bring the kubelet back, or once the machine is off, taint the node out-of-service."
	return l
}

func outlivesGrace(_ *inquiry, w wait) link {
	return link{evident: after(w.since, terminationPatience), Blocker: Blocker{
		Reason: ReasonStuckTerminating,
		Chain:  []Cause{{w.pod.ref, "it is still terminating after its grace period"}},
		Remedy: "Check the kubelet, the pod's volumes, and admission webhooks on pod deletion.",
	}}
}

// serverRefuses explains a pod by the server's last answer alone.
func serverRefuses(in *inquiry, w wait) link {
	a := w.pod.attempt
	l := link{Blocker: Blocker{Reason: ReasonEvictionFailing, Chain: []Cause{{w.pod.ref, a.describe()}},
		Remedy: "Check the API server, and the admission webhooks on pods and pods/eviction."}}
	if a.Answer == answerDenied || a.Answer == answerOverlap || a.Failures >= failingAfter && a.Answer != answerNamespace {
		l.evident = in.now
	}
	switch {
	case a.Answer == answerFailed && a.RetryAfter > 0:
		l.Remedy = "The API server is throttling this client. Check its load and its priority and fairness settings."
	case a.Answer == answerBudget:
		l.Reason, l.Remedy = ReasonBudgetExhausted, "Check the budget that selects the pod, and the health of its other pods."
	case a.Answer == answerOverlap:
		l.Reason, l.Remedy = ReasonBudgetOverlap, remedyOverlap
	case a.Answer == answerNamespace:
		l.Remedy = "Check why the namespace does not finish deleting, or delete the pod."
	case a.Answer == answerDenied && (in.terms.deletes || in.terms.timedOut && in.policy.Escalation != NoEscalation):
		l.Remedy = "Grant the permission to delete pods, or lift the admission rule that denies it."
	case a.Answer == answerDenied:
		l.Remedy = "Grant the permission to create pods/eviction, or lift the admission rule that denies it."
	}
	return l
}
