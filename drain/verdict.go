package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/taints"
)

// judge gives a pod its verdict, and settles whether it stays.
func (p *planner) judge(pod *podEntry) {
	v := p.guard(pod.Object, p.ask(pod.Object))
	if v.Order == 0 && (v.Decision == Evict || v.Decision == WaitCompleted) {
		v = p.applyOrderRules(pod.Object, v)
	}
	if v.Decision == Skip || v.Decision == Refuse {
		v.Order = 0
	}
	pod.Verdict, pod.Order = v, v.Order

	switch {
	case v.Decision == Skip:
		pod.stay(StateSkipped, "")
	case v.Decision == Refuse:
		pod.untouchable = &Blocker{
			Reason: ReasonRefused,
			Proven: pod.Object.DeletionTimestamp == nil,
			Chain:  []Cause{{pod.Pod, cmp.Or(v.Reason, "a filter refuses it")}},
			Remedy: cmp.Or(v.Remedy, "Remove the pod, or what makes the filter refuse it."),
		}
	case v.Decision == WaitCompleted && isFinished(pod.Object):
		pod.stay(StateCompleted, "it has finished")
	case !p.admit(pod):
		p.leaveReturning(pod)
	case p.unreachable:
		p.abandonIfTried(pod)
	}
	if !pod.State.Stays() && !p.policy.Waive.ProviderOrder && !isFinished(pod.Object) {
		pod.services = p.policy.Volumes.Providers.Serves(pod.Object)
	}
}

// ask returns the first opinion.
func (p *planner) ask(pod *corev1.Pod) Verdict {
	ctx := p.context()
	for _, f := range p.policy.Filters {
		if v := f.Filter(pod, ctx); v.Decision != NoOpinion {
			return v
		}
	}
	for _, rule := range [...]struct {
		filter  PodFilterFunc
		dropped bool
	}{
		{skipMirror, false},
		{skipDaemonSet, false},
		{evictFinished, false},
		{refuseUnmanaged, p.policy.EvictUnmanaged},
		{refuseLocalStorage, p.policy.EvictLocalStorage},
	} {
		if rule.dropped {
			continue
		}
		if v := rule.filter(pod, ctx); v.Decision != NoOpinion {
			return v
		}
	}
	return Verdict{Decision: Evict, Rule: RuleDefault, Reason: "no filter keeps it"}
}

// guard overrules a verdict that would loop even with no memory of the drain.
// WaitCompleted counts, as escalation may delete an awaited pod.
func (p *planner) guard(pod *corev1.Pod, v Verdict) Verdict {
	switch v.Decision {
	case Skip, Refuse:
		return v
	case Evict, WaitCompleted:
	default:
		return Verdict{Decision: Refuse, Rule: v.Rule, Remedy: "Correct the filter.",
			Reason: fmt.Sprintf("a filter returned the unknown decision %q", v.Decision)}
	}
	if skip := skipMirror(pod, p.context()); skip.Decision == Skip {
		return skip
	}
	if p.policy.Waive.DaemonSetGuard || daemonSetOwner(pod) == nil || p.barredByTaint(pod) {
		return v
	}
	if skip := skipDaemonSet(pod, p.context()); skip.Decision == Skip {
		return skip
	}
	return v
}

// barredByTaint reports whether a taint keeps a DaemonSet from replacing the
// pod. The taints of Kubernetes itself do not count: DaemonSets tolerate most
// of them, and the rest come and go.
func (p *planner) barredByTaint(pod *corev1.Pod) bool {
	bars := func(t corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/") &&
			!taints.Tolerated(pod.Spec.Tolerations, t)
	}
	return slices.ContainsFunc(p.node.Spec.Taints, bars) || p.policy.Cordon.Taint != nil && bars(*p.policy.Cordon.Taint)
}

func (p *planner) applyOrderRules(pod *corev1.Pod, v Verdict) Verdict {
	for _, rule := range p.policy.OrderRules {
		switch matches, known := rule.Selector.match(pod, p.context()); {
		case !known:
			return namespaceUnknown(pod)
		case matches:
			v.Order = rule.Order
			return v
		}
	}
	return v
}
