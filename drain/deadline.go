package drain

import (
	"slices"
	"time"
)

const (
	// deleteMargin covers the time from a plan to its delete.
	deleteMargin = time.Second
	// longestGrace keeps sums of grace periods from overflowing.
	longestGrace = 365 * 24 * 60 * 60
)

func (p *planner) checkDeadline() {
	p.plan.Deadline = p.policy.Deadline.UTC()
	if timeout := p.policy.Timeout; timeout > 0 {
		if end := p.state.Started.Add(timeout); p.plan.Deadline.IsZero() || end.Before(p.plan.Deadline) {
			p.plan.Deadline = end
		}
	}
	p.timedOut = !p.plan.Deadline.IsZero() && p.reached(p.plan.Deadline)
}

// escalate deletes a pod if its time has come, and reports whether it has.
func (p *planner) escalate(pod *podEntry) bool {
	force := p.forcesUnreachable() && pod.terminating || p.policy.Escalation == ForceDeleteAtDeadline && p.timedOut
	if !force && p.policy.Escalation != DeleteInTime || pod.hasUsers() {
		return false
	}
	var grace int64
	if !force {
		if !pod.terminating && !p.reached(p.plan.Deadline.Add(-p.lead(pod, nil)-deleteMargin)) {
			return false
		}
		grace = min(p.grace(pod), max(1, int64(p.plan.Deadline.Sub(p.now)/time.Second)))
	}
	if pod.terminating && !p.canHasten(pod, grace) {
		return false
	}
	if p.awaitAnswer(pod) {
		p.plan.Actions = append(p.plan.Actions, Action{Kind: ActionDelete, Pod: pod.Pod, GraceSeconds: &grace})
	}
	return true
}

// canHasten reports whether another delete would end a terminating pod sooner,
// and needs to.
func (p *planner) canHasten(pod *podEntry, grace int64) bool {
	obj := pod.Object
	if obj.DeletionTimestamp == nil || obj.DeletionGracePeriodSeconds == nil || *obj.DeletionGracePeriodSeconds <= grace {
		return false
	}
	if pod.attempt.Answer == answerAccepted && !p.elapsed(pod.attempt.At, time.Second) {
		return false
	}
	return grace == 0 || obj.DeletionTimestamp.Sub(p.plan.Deadline) > deleteMargin && obj.DeletionTimestamp.Sub(p.now) > deleteMargin
}

func (p *planner) grace(pod *podEntry) int64 {
	grace := ownGrace(pod.Object)
	if override := p.graceOverride(pod.Object); override != nil {
		grace = *override
	}
	return min(max(0, grace), longestGrace)
}

// lead is how long before the deadline a pod must go, for it and then the
// providers that wait for it to get their grace. path guards against cycles.
func (p *planner) lead(pod *podEntry, path []*podEntry) time.Duration {
	const deepest = 4
	var after time.Duration
	if path = append(path, pod); len(path) <= deepest && len(pod.Object.Spec.Volumes) > 0 {
		for _, provider := range p.leaving {
			if !slices.Contains(path, provider) &&
				slices.ContainsFunc(provider.edges, func(e edge) bool { return e.provider && e.on == pod }) {
				after = max(after, p.lead(provider, path))
			}
		}
	}
	return time.Duration(p.grace(pod))*time.Second + after
}
