package drain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/internal/podinfo"
	"github.com/drainkit/drainkit/taints"
)

// verdictOf is the first opinion on a pod, within the guards and with its order.
func verdictOf(s *scene, pod *corev1.Pod) Verdict {
	v := guard(s, pod, ask(s, pod))
	if v.Order == 0 && (v.Decision == Evict || v.Decision == WaitCompleted) {
		v = applyOrderRules(s, pod, v)
	}
	if v.Decision == Skip || v.Decision == Refuse {
		v.Order = 0
	}
	return v
}

// ask returns the first opinion.
func ask(s *scene, pod *corev1.Pod) Verdict {
	ctx := s.context()
	for _, f := range s.policy.Filters {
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
		{refuseUnmanaged, s.policy.EvictUnmanaged},
		{refuseLocalStorage, s.policy.EvictLocalStorage},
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
func guard(s *scene, pod *corev1.Pod, v Verdict) Verdict {
	switch v.Decision {
	case Skip, Refuse:
		return v
	case Evict, WaitCompleted:
	default:
		return Verdict{Decision: Refuse, Rule: v.Rule, Remedy: "Correct the filter.",
			Reason: fmt.Sprintf("a filter returned the unknown decision %q", v.Decision)}
	}
	if skip := skipMirror(pod, s.context()); skip.Decision == Skip {
		return skip
	}
	if s.policy.Waive.DaemonSetGuard || podinfo.DaemonSet(pod) == nil || barredByTaint(s, pod) {
		return v
	}
	if skip := skipDaemonSet(pod, s.context()); skip.Decision == Skip {
		return skip
	}
	return v
}

// barredByTaint reports whether a taint keeps a DaemonSet from replacing the
// pod. The taints of Kubernetes itself do not count: DaemonSets tolerate most
// of them, and the rest come and go.
func barredByTaint(s *scene, pod *corev1.Pod) bool {
	bars := func(t corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/") &&
			!taints.Tolerated(pod.Spec.Tolerations, t)
	}
	return slices.ContainsFunc(s.node.Spec.Taints, bars) || s.policy.Cordon.Taint != nil && bars(*s.policy.Cordon.Taint)
}

func applyOrderRules(s *scene, pod *corev1.Pod, v Verdict) Verdict {
	for _, rule := range s.policy.OrderRules {
		switch matches, known := rule.Selector.match(pod, s.context()); {
		case !known:
			return namespaceUnknown(pod)
		case matches:
			v.Order = rule.Order
			return v
		}
	}
	return v
}
