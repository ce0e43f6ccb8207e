package judge

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

// claim is a proven blocker on one pod.
type claim struct {
	reason drain.Reason
	pod    drain.Ref
	root   drain.Ref
}

// claims is what G4 remembers.
type claims struct {
	standing []claim
	// remedied must be gone from every plan after remediedAt.
	remedied   []claim
	remediedAt time.Time
}

func provenClaims(blockers ...drain.Blocker) []claim {
	var list []claim
	for _, b := range blockers {
		for _, pod := range b.Pods {
			if b.Proven && len(b.Chain) > 0 {
				list = append(list, claim{b.Reason, pod, b.Chain[len(b.Chain)-1].Object})
			}
		}
	}
	return list
}

// someoneActed voids the promise that proven blockers stay.
func (t *trial) someoneActed() { t.standing = nil }

func (t *trial) checkClaimsOn(pod *corev1.Pod, kind drain.ActionKind) {
	if kind == drain.ActionDelete && t.policy.Escalation != drain.NoEscalation {
		t.someoneActed()
	}
	for _, c := range t.standing {
		if c.pod.UID == pod.UID && !t.givenUp() {
			t.fail(G4, "%s was proven for pod %s, which then left with nobody acting", c.reason, pod.Name)
		}
	}
}

// checkDiagnosis checks G4 on a plan that was made with no fault.
func (t *trial) checkDiagnosis(plan drain.Plan) {
	for _, b := range plan.Blockers {
		if len(b.Chain) == 0 || b.Remedy == "" {
			t.fail(G4, "%s has no cause or no remedy", b.Reason)
			return
		}
		if lie := t.untruth(b); lie != "" {
			t.fail(G4, "%s is untrue: %s", b.Reason, lie)
		}
	}

	current := provenClaims(plan.Blockers...)
	for _, c := range t.remedied {
		if t.Now.After(t.remediedAt) && slices.Contains(current, c) {
			t.fail(G4, "%s still holds pod %s after its remedy", c.reason, c.pod.Name)
		}
	}
	for _, c := range t.standing {
		pod := t.Pods.Get(c.pod.Namespace, c.pod.Name)
		if pod == nil || pod.UID != c.pod.UID || !sim.Active(pod) || t.givenUp() || t.policy.Escalation != drain.NoEscalation {
			continue
		}
		i := slices.IndexFunc(plan.Pods, func(p drain.PodPlan) bool { return p.Pod == c.pod })
		if t.subject.Policy != nil && plan.Pods[i].Verdict.Decision != drain.Evict {
			continue // A user's filter may change its verdict at any time.
		}
		if state := plan.Pods[i].State; state != drain.StateBlocked && state != drain.StateLeft {
			t.fail(G4, "%s was proven for pod %s, which is now %s with nobody acting", c.reason, pod.Name, state)
		}
	}
	// A verdict may change by itself, and G4 speaks only of settled ones.
	t.standing = slices.DeleteFunc(current, func(c claim) bool {
		restsOnPolicy := c.reason == drain.ReasonRefused || c.reason == drain.ReasonDependencyCycle
		return t.Now.Before(worlds.Settled) && t.flaps() || restsOnPolicy && t.subject.Policy != nil || slices.Contains(t.remedied, c)
	})
}

func (t *trial) flaps() bool {
	return t.subject.Policy != nil || slices.ContainsFunc(t.world.Workloads, func(w worlds.Workload) bool { return w.Rule.Flaps })
}

// untruth returns what the model contradicts in a blocker.
func (t *trial) untruth(b drain.Blocker) string {
	budgets := 0
	for _, cause := range b.Chain {
		obj := t.Get(string(cause.Object.Kind), cause.Object.Namespace, cause.Object.Name)
		if obj == nil {
			// The Step may just have removed a pod that its plan names.
			if t.removed[cause.Object.UID] {
				continue
			}
			return cause.Object.String() + " does not exist"
		}
		if budget, ok := obj.(*policyv1.PodDisruptionBudget); ok {
			budgets++
			for _, ref := range b.Pods {
				pod := t.Pods.Get(ref.Namespace, ref.Name)
				if pod == nil {
					continue
				}
				if !sim.Selects(budget, pod) {
					return "budget " + budget.Name + " does not select pod " + pod.Name
				}
				if b.Proven && !t.refuses(pod) {
					return "the server would evict pod " + pod.Name
				}
			}
		}
	}

	last := b.Chain[len(b.Chain)-1].Object
	root := t.Pods.Get(last.Namespace, last.Name)
	isPod := last.Kind == drain.KindPod
	if isPod && root == nil {
		return ""
	}
	switch b.Reason {
	case drain.ReasonBudgetOverlap:
		if b.Proven && budgets < 2 {
			return "it names fewer than two budgets"
		}
	case drain.ReasonUnschedulable, drain.ReasonCSIDeadlock:
		if !isPod || root.Spec.NodeName != "" {
			return "its root is no unscheduled pod"
		}
	case drain.ReasonUnhealthyPods:
		if !isPod || sim.Ready(root) {
			return "its root is no unready pod"
		}
	case drain.ReasonFinalizer:
		if !isPod || len(root.Finalizers) == 0 || root.DeletionTimestamp == nil {
			return "its root is no terminating pod with a finalizer"
		}
	case drain.ReasonOtherDrain:
		if !t.world.OtherDrain {
			return "no other node is being drained"
		}
	}
	return ""
}

// applyRemedy does to the objects that a proven blocker names what its remedy
// says, and reports whether there was one.
func (t *trial) applyRemedy(plan drain.Plan) bool {
	i := slices.IndexFunc(plan.Blockers, func(b drain.Blocker) bool { return b.Proven })
	if i < 0 || t.report.Violation != nil {
		return false
	}
	b := plan.Blockers[i]
	t.log.add(t, "someone applies the remedy for %s", b.Reason)
	t.report.Reached["remedy "+string(b.Reason)] = true
	first := t.Get(string(b.Chain[0].Object.Kind), worlds.Namespace, b.Chain[0].Object.Name)
	switch b.Reason {
	case drain.ReasonBudgetOverlap:
		for _, cause := range b.Chain[1:] {
			t.Remove(t.Budgets.Get(worlds.Namespace, cause.Object.Name))
		}
	case drain.ReasonBudgetNeverAllows, drain.ReasonBudgetBroken:
		sim.Edit(t.Cluster, first.(*policyv1.PodDisruptionBudget), func(budget *policyv1.PodDisruptionBudget) {
			budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = ptr.To(intstr.FromInt32(0)), nil
			budget.Generation++
		})
	case drain.ReasonDependencyCycle:
		// Other cycles may hold the rest of its pods.
		b.Pods = []drain.Ref{b.Chain[0].Object}
		fallthrough
	default:
		_ = t.Delete("Pod", worlds.Namespace, first.GetName(), metav1.DeleteOptions{}) // It was just read.
	}
	t.remedied, t.remediedAt = provenClaims(b), t.Now.Add(t.Timing.BudgetPeriod)
	t.someoneActed()
	t.stir(true)
	return true
}
