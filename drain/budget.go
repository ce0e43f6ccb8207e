package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
)

// budgetCheck predicts the server's answer to an eviction. The server enforces
// budgets itself, so a wrong guess costs only time or a request.
type budgetCheck struct {
	budgets []*policyv1.PodDisruptionBudget
	// draws is the budget that the eviction would take room from.
	draws *policyv1.PodDisruptionBudget
	// closed means that the eviction would be refused.
	closed bool
}

func (p *planner) checkBudget(pod *podEntry) budgetCheck {
	obj := pod.Object
	if p.deletes() || obj.Status.Phase == corev1.PodPending || isFinished(obj) {
		return budgetCheck{}
	}
	budgets := p.budgetsOf(pod)
	if len(budgets) != 1 {
		return budgetCheck{budgets: budgets, closed: len(budgets) > 1}
	}
	budget := budgets[0]
	status := budget.Status
	if !isReady(obj) && (allowsUnhealthy(budget) || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy) {
		return budgetCheck{}
	}
	return budgetCheck{budgets: budgets, draws: budget, closed: lags(budget) || status.DisruptionsAllowed <= 0}
}

func (p *planner) budgetsOf(pod *podEntry) []*policyv1.PodDisruptionBudget {
	if !pod.budgetsRead {
		pod.budgets, pod.budgetsRead = p.snapshot.Budgets(pod.Object)
	}
	return pod.budgets
}

func allowsUnhealthy(budget *policyv1.PodDisruptionBudget) bool {
	policy := budget.Spec.UnhealthyPodEvictionPolicy
	return policy != nil && *policy == policyv1.AlwaysAllow
}

func lags(budget *policyv1.PodDisruptionBudget) bool {
	return budget.Status.ObservedGeneration < budget.Generation
}

// awaitBudget handles a pod whose budget is closed, and reports whether to
// probe it now.
func (p *planner) awaitBudget(pod *podEntry, c budgetCheck) bool {
	b, evident := p.diagnoseBudget(pod, c)
	pod.Budget = c.budgets[0].Name
	pod.Detail = "budget " + pod.Budget + " has no room"
	a := pod.attempt
	switch {
	case a.Answer == answerDenied:
		p.wait(pod, true, p.attemptBlocker(pod))
		if evident {
			p.report(pod, b)
		}
	case p.unreachable && !p.policy.Unreachable.AwaitBudgets:
		// One refusal abandons the pod, so only a failure is waited out.
		return p.awaitAnswer(pod)
	case evident || !p.refillsFromHere(c.draws):
		p.wait(pod, evident, b)
	}
	if a.Answer == answerFailed {
		return p.reached(a.retryAt())
	}
	return p.reached(a.probeAt())
}

// refillsFromHere reports whether a pod of the budget is terminating on this
// node. That pod then explains the wait.
func (p *planner) refillsFromHere(budget *policyv1.PodDisruptionBudget) bool {
	return slices.ContainsFunc(p.leaving, func(pod *podEntry) bool {
		return pod.terminating && pod.untouchable == nil && pod.Pod.Namespace == budget.Namespace &&
			slices.Contains(p.budgetsOf(pod), budget)
	})
}
