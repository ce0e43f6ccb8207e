package worlds

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drainkit/drainkit/drain"
)

var drainTaint = corev1.Taint{Key: "example.com/draining", Effect: corev1.TaintEffectNoSchedule}

// Settled is when the last verdict has stopped flapping.
var Settled = Start.Add(time.Minute)

// WorkloadOf returns the workload of a pod, and false for a provider.
func (w World) WorkloadOf(pod *corev1.Pod) (Workload, bool) {
	app := pod.Labels[AppLabel]
	if len(app) == 2 && app[0] == 'w' && int(app[1]-'0') < len(w.Workloads) {
		return w.Workloads[app[1]-'0'], true
	}
	return Workload{}, false
}

// DrainPolicy returns the policy that the world describes.
func (w World) DrainPolicy() drain.Policy {
	s := w.Policy
	p := drain.Policy{
		Filters:           []drain.PodFilter{drain.PodFilterFunc(w.filter)},
		EvictUnmanaged:    s.EvictUnmanaged,
		EvictLocalStorage: s.EvictLocalStorage,
		HoldOnRefusal:     s.HoldOnRefusal,
		DisableEviction:   s.DisableEviction,
		OrderWebhooks:     s.OrderWebhooks,
		MaxGrace:          seconds(s.MaxGrace),
		Timeout:           seconds(s.Timeout),
		Allowance:         drain.Allowance{PerReplica: s.PerReplica, Spare: s.Spare, Block: s.BlockReturning},
		Volumes:           drain.Volumes{Serial: s.Serial, SkipDetachWait: s.SkipDetachWait},
		Unreachable:       drain.Unreachable{AwaitBudgets: s.AwaitBudgets},
	}
	if s.Timeout > 0 {
		p.Escalation = drain.Escalation(s.Escalation)
	}
	if s.Taint {
		p.Cordon = drain.Cordon{Taint: &drainTaint, ExcludeFromLoadBalancers: true}
	}
	if s.SkipLongTerminating {
		p = p.With(drain.SkipLongTerminating(time.Minute))
	}
	if s.NamespaceSelector {
		p = p.With(drain.Only(drain.Selector{Namespaces: labels.SelectorFromValidatedSet(labels.Set{"team": "a"})}))
	}
	for i, workload := range w.Workloads {
		if rule := workload.Rule; rule.Order != 0 && rule.Decision == "" {
			selector := drain.Selector{Pods: labels.SelectorFromValidatedSet(labels.Set{AppLabel: Name(i)})}
			p.OrderRules = append(p.OrderRules, drain.OrderRule{Selector: selector, Order: int32(rule.Order)})
		}
		if workload.Rule.After > 0 {
			p.Dependencies = []drain.DependencySource{drain.DependencySourceFunc(w.dependencies)}
		}
	}
	return p
}

func (w World) filter(pod *corev1.Pod, ctx drain.Context) drain.Verdict {
	workload, _ := w.WorkloadOf(pod)
	rule := workload.Rule
	if rule.Flaps && ctx.Now.Before(Settled) && ctx.Now.Unix()/3%2 == 0 {
		return drain.Verdict{Decision: drain.Skip, Reason: "the filter flaps"}
	}
	return drain.Verdict{Decision: drain.Decision(rule.Decision), Order: int32(rule.Order), Reason: "the filter says so"}
}

func (w World) dependencies(pods []*corev1.Pod, _ drain.Context) []drain.Dependency {
	var dependencies []drain.Dependency
	for _, pod := range pods {
		workload, _ := w.WorkloadOf(pod)
		if workload.Rule.After == 0 {
			continue
		}
		for _, other := range pods {
			if app := other.Labels[AppLabel]; app == Name(workload.Rule.After-1) && app != pod.Labels[AppLabel] {
				dependencies = append(dependencies, drain.Dependency{Pod: drain.RefTo(pod), After: drain.RefTo(other), Until: drain.Until(workload.Rule.Until)})
			}
		}
	}
	return dependencies
}
