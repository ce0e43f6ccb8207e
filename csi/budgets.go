package csi

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

// budgetsOf keeps the valid budgets of the namespaces that have a pod on the node.
func (r *room) budgetsOf(all []*policyv1.PodDisruptionBudget) []*budget {
	namespaces := map[string]bool{}
	for _, t := range r.bound {
		namespaces[t.pod.Namespace] = true
	}
	var budgets []*budget
	for _, b := range all {
		if b == nil || !namespaces[b.Namespace] {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
			budgets = append(budgets, &budget{b, selector})
		}
	}
	return budgets
}

func (b *budget) covers(pod *corev1.Pod) bool {
	return b.Namespace == pod.Namespace && b.selector.Matches(labels.Set(pod.Labels))
}

// allowed is zero while the status lags, as it is for the API server.
func (b *budget) allowed() int {
	if b.Status.ObservedGeneration < b.Generation {
		return 0
	}
	return max(0, int(b.Status.DisruptionsAllowed))
}

// charge follows the Eviction API. It returns the budget that evicting the pod
// spends, if any, and whether that eviction alone would be accepted.
func charge(pod *corev1.Pod, budgets []*budget) (spends *budget, accepted bool) {
	if pod.Status.Phase == corev1.PodPending {
		return nil, true
	}
	for _, b := range budgets {
		if b.covers(pod) {
			if spends != nil {
				return nil, false
			}
			spends = b
		}
	}
	if spends == nil {
		return nil, true
	}
	if condition(pod, corev1.PodReady).Status != corev1.ConditionTrue {
		always := ptr.Deref(spends.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
		if status := spends.Status; always || status.CurrentHealthy >= status.DesiredHealthy && status.DesiredHealthy > 0 {
			return nil, true
		}
	}
	return spends, spends.allowed() > 0
}
