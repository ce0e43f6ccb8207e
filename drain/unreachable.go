package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

func readyUnknownSince(node *corev1.Node) (time.Time, bool) {
	c := nodeReady(node)
	if c == nil || c.Status != corev1.ConditionUnknown {
		return time.Time{}, false
	}
	return c.LastTransitionTime.Time, true
}

func (p *planner) checkReachable() {
	test := p.policy.Unreachable.Since
	if test == nil {
		test = readyUnknownSince
	}
	since, unreachable := test(p.node)
	if since.IsZero() {
		since = p.state.Started
	}
	p.unreachable = unreachable && p.elapsed(since, p.policy.Unreachable.After)
}

// abandonIfTried gives a pod up once there is nothing more to ask of the server.
func (p *planner) abandonIfTried(pod *podEntry) {
	refused := pod.attempt.Answer == answerBudget || pod.attempt.Answer == answerOverlap
	switch {
	case pod.terminating && p.forcesUnreachable() && !forceDeleted(pod):
	case pod.terminating || pod.attempt.Answer == answerNamespace:
		pod.stay(StateAbandoned, "the node is unreachable, so it cannot terminate")
	case pod.Verdict.Decision == WaitCompleted:
		pod.stay(StateAbandoned, "the node is unreachable, so it cannot complete")
	case refused && !p.policy.Unreachable.AwaitBudgets && !p.deletes():
		pod.stay(StateAbandoned, "the node is unreachable, and a budget refused its eviction")
	}
}

// forcesUnreachable reports whether pods on an unreachable node are deleted
// with no grace, which is the only way for them to go.
func (p *planner) forcesUnreachable() bool {
	u := p.policy.Unreachable
	return p.unreachable && u.DisableEviction && u.GraceSeconds != nil && *u.GraceSeconds == 0
}

func forceDeleted(pod *podEntry) bool {
	grace := pod.Object.DeletionGracePeriodSeconds
	return pod.Object.DeletionTimestamp == nil || grace != nil && *grace == 0
}
