package preset

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drainkit/drainkit/drain"
)

// MachineDrainRule holds the fields of cluster-api's type of that name. Of the
// rules that select a pod, the first by Name decides.
type MachineDrainRule struct {
	Name string
	// Behavior is spec.drain.behavior: Drain, Skip or WaitCompleted.
	Behavior string
	// Order applies to Drain only.
	Order int32
	// One entry of Machines and one of Pods must match. No entries match all.
	Machines []MachineSelector
	Pods     []PodSelector
}

// MachineSelector converts from cluster-api's MachineDrainRuleMachineSelector.
// A nil selector matches everything.
type MachineSelector struct {
	Selector, ClusterSelector *metav1.LabelSelector
}

// PodSelector converts from cluster-api's MachineDrainRulePodSelector. A nil
// selector matches everything.
type PodSelector struct {
	Selector, NamespaceSelector *metav1.LabelSelector
}

func ruleFilters(o ClusterAPIOptions) []drain.PodFilter {
	rules := slices.Clone(o.Rules)
	slices.SortStableFunc(rules, func(a, b MachineDrainRule) int { return cmp.Compare(a.Name, b.Name) })
	var filters []drain.PodFilter
	for _, rule := range rules {
		selectors, err := rule.selectors(o.MachineLabels, o.ClusterLabels)
		if err != nil {
			// What the rule was meant to protect is unknown, so every pod is.
			return []drain.PodFilter{drain.Match(drain.Selector{}, rule.invalid(err.Error()))}
		}
		for _, s := range selectors {
			filters = append(filters, drain.Match(s, rule.verdict()))
		}
	}
	return filters
}

// selectors returns none for a rule that is meant for other Machines.
func (r MachineDrainRule) selectors(machine, cluster labels.Set) ([]drain.Selector, error) {
	var invalid error
	compile := func(s *metav1.LabelSelector) labels.Selector {
		if s == nil {
			return labels.Everything()
		}
		selector, err := metav1.LabelSelectorAsSelector(s)
		if err != nil {
			invalid = cmp.Or(invalid, err)
			return labels.Nothing()
		}
		return selector
	}
	applies := len(r.Machines) == 0
	for _, m := range r.Machines {
		machines, clusters := compile(m.Selector), compile(m.ClusterSelector)
		applies = applies || machines.Matches(machine) && clusters.Matches(cluster)
	}
	var selectors []drain.Selector
	for _, p := range r.Pods {
		selectors = append(selectors, drain.Selector{Pods: compile(p.Selector), Namespaces: compile(p.NamespaceSelector)})
	}
	switch {
	case invalid != nil || !applies:
		return nil, invalid
	case len(selectors) == 0:
		return []drain.Selector{{}}, nil
	}
	return selectors, nil
}

func (r MachineDrainRule) verdict() drain.Verdict {
	v := drain.Verdict{Rule: RuleMachineDrainRule, Reason: "MachineDrainRule " + r.Name + " selects it"}
	switch r.Behavior {
	case "Drain":
		v.Decision, v.Order = drain.Evict, r.Order
	case "Skip":
		v.Decision = drain.Skip
	case "WaitCompleted":
		v.Decision = drain.WaitCompleted
	default:
		return r.invalid(fmt.Sprintf("the behavior %q is unknown", r.Behavior))
	}
	return v
}

func (r MachineDrainRule) invalid(problem string) drain.Verdict {
	return refuse(RuleMachineDrainRule, "MachineDrainRule "+r.Name+" is invalid: "+problem, "Correct or delete the MachineDrainRule.")
}
