package csi

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drainkit/drainkit/internal/pdb"
)

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

// budgetsOf keeps the budgets of the namespaces that have a pod on the node.
func (r *room) budgetsOf(all []*policyv1.PodDisruptionBudget) []*budget {
	namespaces := map[string]bool{}
	for _, t := range r.bound {
		namespaces[t.pod.Namespace] = true
	}
	var budgets []*budget
	for _, b := range all {
		if b != nil && namespaces[b.Namespace] {
			budgets = append(budgets, &budget{b, pdb.Selector(b)})
		}
	}
	return budgets
}

func (b *budget) covers(pod *corev1.Pod) bool {
	return b.Namespace == pod.Namespace && b.selector.Matches(labels.Set(pod.Labels))
}

// charge returns the budget that evicting the pod spends, if any, and whether
// that eviction alone would be accepted.
func charge(pod *corev1.Pod, budgets []*budget) (spends *budget, accepted bool) {
	var covering []*policyv1.PodDisruptionBudget
	for _, b := range budgets {
		if b.covers(pod) {
			spends, covering = b, append(covering, b.PodDisruptionBudget)
		}
	}
	draws, accepted := pdb.Charge(pod, covering)
	if draws == nil {
		return nil, accepted
	}
	return spends, accepted
}
