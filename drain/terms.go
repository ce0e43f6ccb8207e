package drain

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/nodeinfo"
)

// terms is what the policy comes to for this node at this time. An unreachable
// node changes them here, so that no stage has to ask about it.
type terms struct {
	deadline time.Time
	timedOut bool
	// grace, if set, replaces each pod's grace period, and maxGrace caps it.
	grace    *int64
	maxGrace time.Duration
	// deletes bypasses budgets, and forces also takes the grace from terminating pods.
	deletes, forces bool
	// kubeletActs is false where nothing can terminate or detach, so that no order matters.
	kubeletActs                         bool
	awaitsBudgets, awaitsDetach, serial bool
	// awaitsCompletion keeps an awaited pod of an unreachable node from being abandoned.
	awaitsCompletion bool
}

// newTerms counts the timeout from started, and an undated silence of the node from firstSeen.
func newTerms(s *scene, started, firstSeen time.Time, alarm *alarm) terms {
	p := &s.policy
	t := terms{deadline: p.Deadline.UTC(), grace: p.GraceSeconds, maxGrace: p.MaxGrace, deletes: p.DisableEviction}
	if end := started.Add(p.Timeout); p.Timeout > 0 && (t.deadline.IsZero() || end.Before(t.deadline)) {
		t.deadline = end
	}
	t.timedOut = !t.deadline.IsZero() && alarm.reached(t.deadline)

	if u := p.Unreachable; u.givesUp(s.node, firstSeen, alarm) {
		t.grace, t.deletes, t.awaitsBudgets = cmp.Or(u.GraceSeconds, t.grace), t.deletes || u.DisableEviction, u.AwaitBudgets
		t.forces = u.DisableEviction && ptr.Deref(u.GraceSeconds, 1) == 0
		u.After = u.AwaitCompletionFor
		t.awaitsCompletion = u.After > 0 && !u.givesUp(s.node, firstSeen, alarm)
		return t
	}
	t.kubeletActs, t.awaitsBudgets, t.awaitsDetach, t.serial = true, true, !p.Volumes.SkipDetachWait, p.Volumes.Serial
	return t
}

func (u Unreachable) givesUp(node *corev1.Node, firstSeen time.Time, alarm *alarm) bool {
	since, unreachable := nodeinfo.Readiness(node).LastTransitionTime.Time, nodeinfo.Silent(node)
	if u.Since != nil {
		since, unreachable = u.Since(node)
	}
	if since.IsZero() {
		since = firstSeen
	}
	return unreachable && alarm.elapsed(since, u.After)
}

// abandoned gives a pod up once there is nothing more to ask of the server.
func (t terms) abandoned(pod *resident) (PodState, string) {
	refused := pod.attempt.Answer == answerBudget || pod.attempt.Answer == answerOverlap
	switch {
	case t.kubeletActs, pod.terminating && t.forces && !forceDeleted(pod.obj):
	case pod.terminating || pod.attempt.Answer == answerNamespace:
		return StateAbandoned, "the node is unreachable, so it cannot terminate"
	case pod.verdict.Decision == WaitCompleted && t.awaitsCompletion:
	case pod.verdict.Decision == WaitCompleted:
		return StateAbandoned, "the node is unreachable, so it cannot complete"
	case refused && !t.awaitsBudgets && !t.deletes:
		return StateAbandoned, "the node is unreachable, and a budget refused its eviction"
	}
	return "", ""
}

// graceFor returns the pod's grace period, and whether the terms set it.
func (t terms) graceFor(pod *corev1.Pod) (seconds int64, overridden bool) {
	seconds = ptr.Deref(cmp.Or(t.grace, pod.Spec.TerminationGracePeriodSeconds), corev1.DefaultTerminationGracePeriodSeconds)
	if limit := max(1, int64(t.maxGrace/time.Second)); t.maxGrace > 0 && seconds > limit {
		return limit, true
	}
	return seconds, t.grace != nil
}
