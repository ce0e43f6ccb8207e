package drain

import (
	"fmt"
	"slices"
	"strconv"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/drainkit/drainkit/internal/pdb"
	"github.com/drainkit/drainkit/internal/podinfo"
)

const remedyOverlap = "Change the selectors so that only one budget selects the pod."

func budgetsOverlap(in *inquiry, w wait) link {
	b := Blocker{Reason: ReasonBudgetOverlap, Proven: true, Remedy: remedyOverlap}
	budgets, _ := in.snapshot.someBudgets(w.pod.obj)
	for _, budget := range budgets {
		b.Chain = append(b.Chain, Cause{RefTo(budget), "it is one of several that select the same pod"})
	}
	return link{Blocker: b, evident: in.now}
}

func budgetSetsNothing(in *inquiry, w wait) link {
	if w.budget.Spec.MinAvailable != nil || w.budget.Spec.MaxUnavailable != nil {
		return link{}
	}
	return link{evident: in.now, Blocker: Blocker{Reason: ReasonBudgetBroken, Proven: true,
		Chain:  []Cause{{RefTo(w.budget), "it sets neither minAvailable nor maxUnavailable"}},
		Remedy: "Set one of the two, or delete the budget."}}
}

func budgetSyncFails(in *inquiry, w wait) link {
	c := meta.FindStatusCondition(w.budget.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if c == nil || c.Reason != policyv1.SyncFailedReason {
		return link{}
	}
	return link{evident: in.now, Blocker: Blocker{Reason: ReasonBudgetBroken,
		Chain:  []Cause{{RefTo(w.budget), "its controller cannot compute it: " + clip(c.Message, maxAnswerText)}},
		Remedy: "Give the budget a whole number as minAvailable, or its pods an owner with a scale subresource."}}
}

func budgetLags(_ *inquiry, w wait) link {
	if !pdb.Lags(w.budget) {
		return link{}
	}
	return link{Blocker: Blocker{Reason: ReasonBudgetExhausted,
		Chain:  []Cause{{RefTo(w.budget), "its status is older than its spec"}},
		Remedy: "Check the disruption controller in kube-controller-manager."}}
}

func budgetLacksScale(in *inquiry, w wait) link {
	m := in.snapshot.members(w.budget)
	if w.budget.Status.ExpectedPods != 0 || m.live == 0 || m.bare != m.live || !pdb.NeedsScale(w.budget) {
		return link{}
	}
	// A workload whose pods are about to be replaced would give it a count.
	read := in.snapshot.workloadsRead(w.budget.Namespace)
	if m.replicas() != 0 {
		return link{}
	}
	return link{evident: in.now, Blocker: Blocker{Reason: ReasonBudgetBroken, Proven: len(read) == len(scaledKinds()),
		Chain:  []Cause{{RefTo(w.budget), "it needs a replica count, and its pods have no controller"}},
		Remedy: "Give the budget a whole number as minAvailable."}}
}

func budgetNeverAllows(in *inquiry, w wait) link {
	m := in.snapshot.members(w.budget)
	// An unready pod is better served by the remedy for unhealthy pods. Pods with
	// no controller count as healthy and not as expected, which makes room.
	if !podinfo.Ready(w.pod.obj) && len(m.unhealthy) > 0 || pdb.NeedsScale(w.budget) && m.bare > 0 {
		return link{}
	}
	b, never := noRoomWhenHealthy(in, w.budget, m)
	switch {
	case never && (b.Proven || !in.hasDisplacedPeer(w.pod)):
		return link{Blocker: b, evident: in.now}
	case never && in.overdue:
		return link{Blocker: b}
	}
	return link{}
}

func noRoomWhenHealthy(in *inquiry, budget *policyv1.PodDisruptionBudget, m *membership) (b Blocker, never bool) {
	const anySize = 1 << 30
	b.Reason = ReasonBudgetNeverAllows
	setting := "minAvailable " + budget.Spec.MinAvailable.String()
	if budget.Spec.MaxUnavailable != nil {
		setting = "maxUnavailable " + budget.Spec.MaxUnavailable.String()
	}
	if pdb.RoomAt(budget, anySize) <= 0 {
		b.Proven, b.Chain = m.read, []Cause{{RefTo(budget), setting + " allows no eviction"}}
		b.Remedy = "Relax the budget, or have its operator move the pod."
		return b, true
	}
	n := int(budget.Status.ExpectedPods)
	if budget.Status.ObservedGeneration == 0 {
		// A budget that is written by hand has no status.
		n = max(n, m.live)
	}
	if n == 0 || pdb.RoomAt(budget, n) > 0 {
		return b, false
	}
	if intended, known := in.snapshot.intended(budget, m); known && !slices.Contains(in.progress.Mixed, budgetKey(budget)) {
		n, b.Proven = intended, true
	}
	b.Chain = []Cause{{RefTo(budget), fmt.Sprintf("%s allows no eviction with %d %s", setting, n, plural(n, "replica"))}}
	b.Remedy = "Add replicas, lower minAvailable, or use maxUnavailable instead."
	return b, pdb.RoomAt(budget, n) <= 0
}

func budgetShort(_ *inquiry, w wait) link {
	needs, has := int(w.budget.Status.DesiredHealthy), int(w.budget.Status.CurrentHealthy)
	return link{next: subject{kind: waitRefill, budget: w.budget}, Blocker: Blocker{Reason: ReasonBudgetExhausted,
		Chain:  []Cause{{RefTo(w.budget), "it needs " + strconv.Itoa(needs) + " healthy " + plural(needs, "pod") + " and has " + strconv.Itoa(has) + ", so none can go"}},
		Remedy: "Check why the workload has too few healthy pods, or relax the budget."}}
}

func plural(n int, noun string) string {
	if n == 1 {
		return noun
	}
	return noun + "s"
}
