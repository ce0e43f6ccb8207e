package drain

import (
	"time"

	"k8s.io/utils/ptr"
)

const (
	// deleteMargin covers the time from a plan to its delete.
	deleteMargin = time.Second
	// longestGrace keeps sums of grace periods from overflowing.
	longestGrace = 365 * 24 * 60 * 60
)

func (s *scheduler) forces(pod *resident) bool {
	return s.terms.forces && pod.terminating || s.policy.Escalation == ForceDeleteAtDeadline && s.terms.timedOut
}

func (s *scheduler) escalationDue(pod *resident, lead func(*resident) time.Duration) bool {
	return s.forces(pod) || s.policy.Escalation == DeleteInTime && (pod.terminating || s.alarm.reached(s.terms.deadline.Add(-lead(pod)-deleteMargin)))
}

// escalate deletes a pod if its time has come, and reports whether it has.
func (s *scheduler) escalate(pod *resident, lead func(*resident) time.Duration) bool {
	if s.graph.hasUsers(pod) || s.volumes.unmounting[pod] != nil || !s.escalationDue(pod, lead) {
		return false
	}
	var grace int64
	if !s.forces(pod) {
		grace = min(s.terms.boundedGrace(pod), max(1, int64(s.terms.deadline.Sub(s.now)/time.Second)))
	}
	// A pod that does not go within its second is forced all the same, once it has had time to unmount.
	if deleted := pod.obj.DeletionTimestamp; grace == 0 && s.leastGrace(pod) > 0 &&
		(deleted == nil || ptr.Deref(pod.obj.DeletionGracePeriodSeconds, 0) > 1 || !s.alarm.elapsed(deleted.Time, unmountTakes)) {
		grace = 1
	}
	if pod.terminating && !s.canHasten(pod, grace) {
		return false
	}
	if s.awaitAnswer(pod) {
		s.actions = append(s.actions, Action{Kind: ActionDelete, Pod: pod.ref, GraceSeconds: &grace})
	}
	return true
}

// canHasten reports whether another delete would end a terminating pod sooner,
// and needs to.
func (s *scheduler) canHasten(pod *resident, grace int64) bool {
	obj := pod.obj
	if obj.DeletionTimestamp == nil || obj.DeletionGracePeriodSeconds == nil || *obj.DeletionGracePeriodSeconds <= grace {
		return false
	}
	if pod.attempt.Answer == answerAccepted && !s.alarm.elapsed(pod.attempt.At, time.Second) {
		return false
	}
	return grace == 0 || s.policy.Escalation == ForceDeleteAtDeadline || obj.DeletionTimestamp.Sub(s.terms.deadline) > deleteMargin && obj.DeletionTimestamp.Sub(s.now) > deleteMargin
}

func (t terms) boundedGrace(pod *resident) int64 {
	grace, _ := t.graceFor(pod.obj)
	return min(max(0, grace), longestGrace)
}

// newLeads returns a function that tells how long before the deadline a pod
// must go, for it and then the providers that wait for it to get their grace.
func newLeads(v *verdicts, g *graph) (lead func(*resident) time.Duration) {
	providers, known := map[*resident][]*resident{}, map[*resident]time.Duration{}
	for _, pod := range v.leaving {
		for _, e := range g.of(pod).edges {
			if e.provider && !v.terms.deadline.IsZero() {
				providers[e.on] = append(providers[e.on], pod)
			}
		}
	}
	return func(pod *resident) time.Duration {
		if _, seen := known[pod]; !seen {
			known[pod] = 0 // ends a cycle
			var after time.Duration
			for _, provider := range providers[pod] {
				after = max(after, lead(provider))
			}
			known[pod] = time.Duration(v.terms.boundedGrace(pod))*time.Second + min(after, longestGrace*time.Second)
		}
		return known[pod]
	}
}
