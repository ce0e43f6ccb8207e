package drain

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/internal/pdb"
	"github.com/drainkit/drainkit/internal/podinfo"
)

const (
	remedyOverlap = "Change the selectors so that only one budget selects the pod."
	remedyTooFew  = "Add replicas, lower minAvailable, or use maxUnavailable instead."
)

func budgetsOverlap(in *inquiry, w wait) link {
	b := Blocker{Reason: ReasonBudgetOverlap, Proven: true, Remedy: remedyOverlap}
	budgets, _ := in.snapshot.someBudgets(w.pod.obj)
	for _, budget := range budgets {
		b.Chain = append(b.Chain, Cause{RefTo(budget), "it is one of several that select the same pod"})
	}
	managed := slices.DeleteFunc(slices.Clone(budgets), func(budget *policyv1.PodDisruptionBudget) bool { return operatorOf(budget, w.pod.obj) == Ref{} })
	if len(managed) < 2 {
		b.Fixes = dropDuplicate(budgets, w.pod.obj)
	} else {
		// An operator that swaps one budget for another has both for a while.
		b.Proven, b.Operator = false, operatorOf(managed[0], w.pod.obj)
		b.remedy("Wait for the operator of "+b.Operator.String()+" to remove one of its budgets. It would undo an edit.", Fix{Kind: FixAskOperator, Object: b.Operator})
	}
	return link{Blocker: b, evident: in.now}
}

func budgetSetsNothing(in *inquiry, w wait) link {
	if w.budget.Spec.MinAvailable != nil || w.budget.Spec.MaxUnavailable != nil {
		return link{}
	}
	return link{evident: in.now, Blocker: repairBudget(in, w, Blocker{Reason: ReasonBudgetBroken, Proven: true,
		Chain: []Cause{{RefTo(w.budget), "it sets neither minAvailable nor maxUnavailable"}}},
		"Set one of the two, or delete the budget.")}
}

func budgetSyncFails(in *inquiry, w wait) link {
	c := meta.FindStatusCondition(w.budget.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if c == nil || c.Reason != policyv1.SyncFailedReason {
		return link{}
	}
	return link{evident: in.now, Blocker: repairBudget(in, w, Blocker{Reason: ReasonBudgetBroken,
		Chain: []Cause{{RefTo(w.budget), "its controller cannot compute it: " + clip(c.Message, maxAnswerText)}}},
		"Give the budget a whole number as minAvailable, or its pods an owner with a scale subresource.")}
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
	return link{evident: in.now, Blocker: repairBudget(in, w, Blocker{Reason: ReasonBudgetBroken, Proven: len(read) == len(scaledKinds()),
		Chain: []Cause{{RefTo(w.budget), "it needs a replica count, and its pods have no controller"}}},
		"Give the budget a whole number as minAvailable.")}
}

func budgetNeverAllows(in *inquiry, w wait) link {
	m := in.snapshot.members(w.budget)
	// An unready pod is better served by the remedy for unhealthy pods. Pods with
	// no controller count as healthy and not as expected, which makes room.
	if !podinfo.Ready(w.pod.obj) && len(m.unhealthy) > 0 || pdb.NeedsScale(w.budget) && m.bare > 0 {
		return link{}
	}
	n, sure, never := noRoomWhenHealthy(in, w.budget, m)
	if !never {
		return link{}
	}
	l := link{evident: in.now, Blocker: Blocker{Reason: ReasonBudgetNeverAllows, Proven: sure,
		Chain: []Cause{{RefTo(w.budget), limitOf(w.budget) + " allows no eviction"}}}}
	if n != anySize {
		l.Chain[0].Detail += fmt.Sprintf(" with %d %s", n, plural(n, "replica"))
	}
	if n != anySize && leaderHolds(in, w, &l.Blocker) {
		return l
	}
	if !sure && in.hasDisplacedPeer(w.pod) {
		// The count may lack a replacement that is about to come.
		if l.evident = (time.Time{}); !in.overdue {
			return link{}
		}
	}
	if !operatorHolds(in, w, &l.Blocker) {
		makeRoom(in, w, &l.Blocker, n)
	}
	return l
}

// anySize stands for as many replicas as anyone could add.
const anySize = 1 << 30

func limitOf(budget *policyv1.PodDisruptionBudget) string {
	if budget.Spec.MaxUnavailable != nil {
		return "maxUnavailable " + budget.Spec.MaxUnavailable.String()
	}
	return "minAvailable " + budget.Spec.MinAvailable.String()
}

// noRoomWhenHealthy reports whether the budget is closed with all n replicas healthy, and whether n is sure.
func noRoomWhenHealthy(in *inquiry, budget *policyv1.PodDisruptionBudget, m *membership) (n int, sure, never bool) {
	if pdb.RoomAt(budget, anySize) <= 0 {
		return anySize, m.read, true
	}
	n = int(budget.Status.ExpectedPods)
	if spent := m.spent(in.now); spent > 0 && !pdb.NeedsScale(budget) {
		n = max(n-spent, m.live)
	}
	if budget.Status.ObservedGeneration == 0 {
		// A budget that is written by hand has no status.
		n = max(n, m.live)
	}
	if n == 0 || pdb.RoomAt(budget, n) > 0 {
		return n, false, false
	}
	if intended, known := in.snapshot.intended(budget, m); known && !slices.Contains(in.progress.Mixed, budgetKey(budget)) {
		n, sure = intended, true
	}
	return n, sure, pdb.RoomAt(budget, n) <= 0
}

// makeRoom is the remedy for a person's budget that is closed at n replicas. It
// withdraws the proof where a controller may replace the pod with no eviction, or add one.
func makeRoom(in *inquiry, w wait, b *Blocker, n int) {
	m, workload := in.snapshot.members(w.budget), in.workloadOf(w.pod.obj)
	owner := metav1.GetControllerOfNoCopy(w.pod.obj)
	if workload != nil {
		owner = metav1.GetControllerOfNoCopy(workload.(metav1.Object))
	}
	if workload != nil && m.read && m.rollsOut(workload) {
		b.Proven, b.Chain = false, append(b.Chain, Cause{RefTo(workload), "a rollout is in progress, which may replace the pod"})
		b.remedy("Let the rollout finish, or relax the budget.", append([]Fix{{Kind: FixWait, Object: RefTo(workload)}}, in.relax(w.budget)...)...)
		return
	}
	switch {
	case n == anySize:
		// An unread Deployment may be rolling out.
		b.Proven = b.Proven && (workload != nil || w.pod.obj.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == "")
		b.remedy("Relax the budget, or have its operator move the pod.", in.relax(w.budget)...)
	case isCustom(owner):
		b.remedy("Add replicas in "+ownerRef(w.budget.Namespace, owner).String()+", or lower minAvailable.", in.relax(w.budget)...)
	case b.Proven:
		b.remedy(remedyTooFew, append(scaleUp(w, m, n), in.relax(w.budget)...)...)
	default:
		b.remedy(remedyTooFew, in.relax(w.budget)...)
	}
	// How a controller of another API group rolls out or scales cannot be read.
	b.Proven = b.Proven && !isCustom(owner)
}

func budgetShort(_ *inquiry, w wait) link {
	needs, has := int(w.budget.Status.DesiredHealthy), int(w.budget.Status.CurrentHealthy)
	return link{next: subject{kind: waitRefill, budget: w.budget}, Blocker: Blocker{Reason: ReasonBudgetExhausted,
		Chain:  []Cause{{RefTo(w.budget), "it needs " + strconv.Itoa(needs) + " healthy " + plural(needs, "pod") + " and has " + strconv.Itoa(has) + ", so none can go"}},
		Remedy: "Check why the workload has too few healthy pods."}}
}

func plural(n int, noun string) string {
	if n == 1 {
		return noun
	}
	return noun + "s"
}
