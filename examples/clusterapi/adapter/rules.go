package adapter

import (
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/drainkit/drainkit/drain/preset"
)

// DrainRules converts MachineDrainRules for preset.ClusterAPIOptions.
func DrainRules(rules []clusterv1.MachineDrainRule) (converted []preset.MachineDrainRule) {
	for _, r := range rules {
		rule := preset.MachineDrainRule{Name: r.Name, Behavior: string(r.Spec.Drain.Behavior), Order: ptr.Deref(r.Spec.Drain.Order, 0)}
		for _, s := range r.Spec.Machines {
			rule.Machines = append(rule.Machines, preset.MachineSelector(s))
		}
		for _, s := range r.Spec.Pods {
			rule.Pods = append(rule.Pods, preset.PodSelector(s))
		}
		converted = append(converted, rule)
	}
	return converted
}
