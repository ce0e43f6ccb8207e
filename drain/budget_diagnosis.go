package drain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	remedyOverlap = "Change the selectors so that only one budget selects the pod."
	// maxCauses bounds the pods that one chain names.
	maxCauses = 5
	// startPatience is how long a pod that we did not displace may take to start.
	startPatience = 10 * time.Second
)

// diagnoseBudget finds the root cause of a closed budget. It is evident unless
// the budget may simply be refilling.
func (p *planner) diagnoseBudget(pod *podEntry, c budgetCheck) (b Blocker, evident bool) {
	if len(c.budgets) > 1 {
		b = Blocker{Reason: ReasonBudgetOverlap, Proven: true, Remedy: remedyOverlap}
		for _, budget := range c.budgets {
			b.Chain = append(b.Chain, Cause{RefTo(budget), "it is one of several that select the same pod"})
		}
		return b, true
	}
	budget := c.draws
	if b, broken := brokenBudget(budget); broken {
		return b, true
	}
	if lags(budget) {
		return Blocker{Reason: ReasonBudgetExhausted,
			Chain:  []Cause{{RefTo(budget), "its status is older than its spec"}},
			Remedy: "Check the disruption controller in kube-controller-manager."}, false
	}

	m := p.snapshot.members(budget)
	status := budget.Status
	if status.ExpectedPods == 0 && m.live > 0 && m.bare == m.live && needsScale(budget) {
		// A workload whose pods are about to be replaced would give it a count.
		if read := p.snapshot.workloadsRead(budget.Namespace); m.replicas() == 0 {
			return Blocker{Reason: ReasonBudgetBroken, Proven: len(read) == len(scaledKinds()),
				Chain:  []Cause{{RefTo(budget), "it needs a replica count, and its pods have no controller"}},
				Remedy: "Give the budget a whole number as minAvailable."}, true
		}
	}
	// An unready pod is better served by the remedy for unhealthy pods.
	if isReady(pod.Object) || len(m.unhealthy) == 0 {
		if b, never := p.neverAllows(budget, m); never && (b.Proven || p.overdue() || !p.hasDisplacedPeer(pod)) {
			return b, b.Proven || !p.hasDisplacedPeer(pod)
		}
	}
	return p.diagnoseMembers(pod, budget, m)
}

func brokenBudget(budget *policyv1.PodDisruptionBudget) (Blocker, bool) {
	if budget.Spec.MinAvailable == nil && budget.Spec.MaxUnavailable == nil {
		return Blocker{Reason: ReasonBudgetBroken, Proven: true,
			Chain:  []Cause{{RefTo(budget), "it sets neither minAvailable nor maxUnavailable"}},
			Remedy: "Set one of the two, or delete the budget."}, true
	}
	c := meta.FindStatusCondition(budget.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if c == nil || c.Reason != policyv1.SyncFailedReason {
		return Blocker{}, false
	}
	return Blocker{Reason: ReasonBudgetBroken,
		Chain:  []Cause{{RefTo(budget), "its controller cannot compute it: " + clip(c.Message, maxAnswerText)}},
		Remedy: "Give the budget a whole number as minAvailable, or its pods an owner with a scale subresource."}, true
}

func needsScale(budget *policyv1.PodDisruptionBudget) bool {
	return budget.Spec.MaxUnavailable != nil || budget.Spec.MinAvailable.Type == intstr.String
}

// roomAt returns the disruptions that a budget allows with n pods, all healthy.
func roomAt(budget *policyv1.PodDisruptionBudget, n int) int {
	limit, err := intstr.GetScaledValueFromIntOrPercent(cmp.Or(budget.Spec.MaxUnavailable, budget.Spec.MinAvailable), n, true)
	switch {
	case err != nil:
		return 0
	case budget.Spec.MaxUnavailable != nil:
		return limit
	}
	return n - limit
}

func (p *planner) neverAllows(budget *policyv1.PodDisruptionBudget, m *membership) (Blocker, bool) {
	const anySize = 1 << 30
	b := Blocker{Reason: ReasonBudgetNeverAllows, Proven: true}
	setting := "minAvailable " + budget.Spec.MinAvailable.String()
	if budget.Spec.MaxUnavailable != nil {
		setting = "maxUnavailable " + budget.Spec.MaxUnavailable.String()
	}
	if needsScale(budget) && m.bare > 0 {
		// Such pods count as healthy and not as expected, which makes room.
		return b, false
	}
	if roomAt(budget, anySize) <= 0 {
		b.Proven = m.read
		b.Chain = []Cause{{RefTo(budget), setting + " allows no eviction"}}
		b.Remedy = "Relax the budget, or have its operator move the pod."
		return b, true
	}
	n := int(budget.Status.ExpectedPods)
	if budget.Status.ObservedGeneration == 0 {
		// A budget that is written by hand has no status.
		n = max(n, m.live)
	}
	if n == 0 || roomAt(budget, n) > 0 {
		return b, false
	}
	var intended int
	if intended, b.Proven = p.snapshot.intended(budget, m); b.Proven {
		n = intended
	}
	if roomAt(budget, n) > 0 {
		return b, false
	}
	b.Chain = []Cause{{RefTo(budget), fmt.Sprintf("%s allows no eviction with %d %s", setting, n, plural(n, "replica"))}}
	b.Remedy = "Add replicas, lower minAvailable, or use maxUnavailable instead."
	return b, true
}

func plural(n int, noun string) string {
	if n == 1 {
		return noun
	}
	return noun + "s"
}

// hasDisplacedPeer reports whether a pod of the same workload has left this
// node during the drain, so that a replacement is to be expected.
func (p *planner) hasDisplacedPeer(pod *podEntry) bool {
	w, present := workloadKey(pod.Object), 0
	for _, other := range p.pods {
		if other.Pod.Namespace == pod.Pod.Namespace && !other.terminating && !isFinished(other.Object) && workloadKey(other.Object) == w {
			present++
		}
	}
	return p.state.Workloads[w][admitted] > present
}

// diagnoseMembers explains a budget by the pods that are not healthy.
func (p *planner) diagnoseMembers(pod *podEntry, budget *policyv1.PodDisruptionBudget, m *membership) (b Blocker, evident bool) {
	status := budget.Status
	b = Blocker{Reason: ReasonBudgetExhausted,
		Chain: []Cause{{RefTo(budget), fmt.Sprintf("it needs %d healthy %s and has %d, so none can go",
			status.DesiredHealthy, plural(int(status.DesiredHealthy), "pod"), status.CurrentHealthy)}},
		Remedy: "Check why the workload has too few healthy pods, or relax the budget."}
	var culprits []*corev1.Pod
	var describe func(*corev1.Pod) string
	switch {
	case len(m.unschedulable) > 0:
		b.Reason, b.Remedy = ReasonUnschedulable, "Add or uncordon a node that fits the Pending pod, or relax its constraints."
		culprits, evident = m.unschedulable, true
		describe = func(pod *corev1.Pod) string {
			c := unschedulable(pod)
			return "it cannot be scheduled: " + clip(cmp.Or(c.Message, c.Reason), maxAnswerText)
		}
	case len(m.unhealthy) > 0:
		b.Reason, b.Remedy = ReasonUnhealthyPods, "Repair the unhealthy pods, or relax the budget."
		if !allowsUnhealthy(budget) {
			b.Remedy = "Repair the unhealthy pods. Setting unhealthyPodEvictionPolicy: AlwaysAllow on the budget lets unhealthy pods be evicted."
		}
		displaced := p.hasDisplacedPeer(pod)
		culprits = m.unhealthy
		evident = slices.ContainsFunc(culprits, func(c *corev1.Pod) bool { return p.staysUnhealthy(c, displaced) })
		describe = func(pod *corev1.Pod) string {
			if why := failingContainer(pod); why != "" {
				return "it is not Ready: " + why
			}
			return "it is not Ready"
		}
	default:
		culprits = m.terminating
		describe = func(*corev1.Pod) string { return "it is terminating" }
	}
	if !evident && !p.overdue() {
		return b, false
	}

	if other := p.otherDrain(pod, m); other != nil {
		b.Reason = ReasonOtherDrain
		b.Chain = append(b.Chain, Cause{RefTo(other), "its drain holds the budget"})
		b.Remedy = "Abort one of the drains and uncordon its node, or make room for the displaced pods elsewhere."
	}
	for _, c := range culprits[:min(len(culprits), maxCauses)] {
		b.Chain = append(b.Chain, Cause{RefTo(c), describe(c)})
	}
	return b, evident
}

// staysUnhealthy gives the replacement of a pod that we displaced time to start.
func (p *planner) staysUnhealthy(pod *corev1.Pod, displaced bool) bool {
	switch {
	case failingContainer(pod) != "":
		return true
	case displaced:
		return p.elapsed(unreadySince(pod), p.policy.StallAfter)
	}
	return pod.Status.Phase == corev1.PodRunning || p.elapsed(unreadySince(pod), startPatience)
}

// otherDrain returns a cordoned node that a pod of the budget is leaving, or
// whose unfinished drain began with a pod of the same workload.
func (p *planner) otherDrain(pod *podEntry, m *membership) *corev1.Node {
	nodes, _ := list[*corev1.Node](p.snapshot, Query{Kind: KindNode, Cordoned: true})
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Name == p.node.Name })
	for _, node := range nodes {
		if slices.ContainsFunc(m.terminating, func(member *corev1.Pod) bool { return member.Spec.NodeName == node.Name }) {
			return node
		}
	}
	if len(nodes) == 0 || len(m.unschedulable) == 0 || p.hasDisplacedPeer(pod) {
		return nil
	}
	for _, node := range nodes {
		var other Progress
		if json.Unmarshal([]byte(node.Annotations[ProgressAnnotation]), &other) != nil {
			continue
		}
		if s := other.forNode(node).s; !s.Finished && s.Workloads[workloadKey(pod.Object)][admitted] > 0 {
			return node
		}
	}
	return nil
}
