package drain

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// heartbeatEvery and abandonedAfter tell a slow drain from a forgotten one.
	heartbeatEvery = 10*time.Minute + 30*time.Second
	abandonedAfter = time.Hour
	// taintLag is how long the node lifecycle controller may take to follow a cordon.
	taintLag = 30 * time.Second
	// clockSkew is how far ahead of ours the clock of another process may run.
	clockSkew = 5 * time.Second
)

// Named is for a host that names its drains, such as by a Machine's UID. It
// returns p if that is of the drain id, however long ago it was planned, and
// else starts a new drain that still knows which marks are ours.
func (p Progress) Named(id string) Progress {
	if k := hashKey(id); p.s.ID != k {
		p = p.renewed()
		p.s.ID = k
	}
	p.s.claimed = true
	return p
}

// Resume is for a drain that someone has just asked for. It returns p if that
// drain is under way. If it finished or timed out, or nothing has planned it
// for an hour, the result starts a new drain that still knows which marks are ours.
func (p Progress) Resume(now time.Time) Progress {
	if s := &p.s; !s.Started.IsZero() && (s.Finished || s.Expired || now.Sub(s.Updated) > abandonedAfter) {
		return p.renewed()
	}
	return p
}

func (p Progress) renewed() Progress {
	s := &p.s
	next := state{NodeUID: s.NodeUID, Revision: s.Revision + 1, Marks: s.Marks, ID: s.ID, claimed: s.claimed}
	if !s.Finished {
		// A volume that is still detaching has left the node's status, and is known only by these.
		next.Attachments = s.Attachments
	}
	return Progress{next}
}

// forNode drops what was remembered of another node.
func (p Progress) forNode(node *corev1.Node) Progress {
	if s := &p.s; s.NodeUID != node.UID {
		return Progress{state{NodeUID: node.UID, Revision: s.Revision + 1, ID: s.ID, claimed: s.claimed}}
	}
	return p
}

// current returns the state of the drain that this plan belongs to, which owes
// nothing to an earlier one.
func (p Progress) current(in *scene) state {
	p = p.forNode(in.node)
	stamp, written := cordonStamp(in.node, in.policy.Cordon), p.s.Marks.cordonWritten(in.node)
	if !p.s.Started.IsZero() && (p.s.recordoned(stamp, in.policy.Cordon) || p.s.rewritten(written) || p.s.lapsed(in, stamp)) {
		p = p.renewed()
	}
	s := p.s.clone()
	s.Cordoned = cmp.Or(stamp, s.Cordoned)
	s.Timeout, s.Written = in.policy.Timeout, cmp.Or(written, s.Written)
	s.dropFuture(in.now)
	return s
}

// cordonStamp returns when the node was closed, if one of its taints says so.
func cordonStamp(node *corev1.Node, cordon Cordon) time.Time {
	closing := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if cordon.TaintOnly {
		closing = cordon.Taint
	}
	for i := range node.Spec.Taints {
		if t := &node.Spec.Taints[i]; t.MatchTaint(closing) && t.TimeAdded != nil {
			return t.TimeAdded.UTC()
		}
	}
	return time.Time{}
}

// recordoned reports whether the node was opened and closed again between two plans.
// The unschedulable taint goes with an uncordon, and comes back only some time after the next cordon.
func (s *state) recordoned(stamp time.Time, cordon Cordon) bool {
	if s.Cordoned.IsZero() {
		return stamp.Sub(s.Updated) > taintLag
	}
	return !stamp.Equal(s.Cordoned) && (!stamp.IsZero() || !cordon.TaintOnly)
}

// cordonWritten returns when someone else cordoned the node, if its managed
// fields say so. A manager's time moves with each field that it writes, so only
// one that owns nothing else tells, as that of kubectl cordon does.
func (m marks) cordonWritten(node *corev1.Node) time.Time {
	for _, entry := range node.ManagedFields {
		if m.writtenBy(entry.Manager) || entry.FieldsV1 == nil || entry.Time == nil {
			continue
		}
		if fields, err := entry.FieldsV1.MarshalJSON(); err == nil && string(fields) == `{"f:spec":{"f:unschedulable":{}}}` {
			return entry.Time.UTC()
		}
	}
	return time.Time{}
}

// rewritten is recordoned by the managed fields, which show it before the taint does.
func (s *state) rewritten(written time.Time) bool {
	if s.Written.IsZero() {
		return written.After(s.Started)
	}
	return !written.IsZero() && !written.Equal(s.Written)
}

// lapsed reports whether the caller is unlikely to be the one that began the drain.
func (s *state) lapsed(in *scene, stamp time.Time) bool {
	idle := in.now.Sub(s.Updated)
	switch {
	case s.claimed:
		return false
	case s.Finished && !stamp.IsZero():
		// The node has been closed ever since, so whatever is on it has returned.
		return false
	case s.Timeout != in.policy.Timeout && !s.Finished:
		return s.Expired || idle > heartbeatEvery+30*time.Second
	}
	return idle > abandonedAfter
}

// dropFuture restarts the timers that a clock ahead of ours has stored.
func (s *state) dropFuture(now time.Time) {
	ahead := func(t time.Time) bool { return t.Sub(now) > clockSkew }
	found := false
	rewind := func(t time.Time) time.Time {
		if ahead(t) {
			found = true
			return now
		}
		return t
	}
	s.Started, s.Updated, s.Moved = rewind(s.Started), rewind(s.Updated), rewind(s.Moved)
	s.Attempts, s.Detaching, s.Handoffs = maps.Clone(s.Attempts), maps.Clone(s.Detaching), slices.Clone(s.Handoffs)
	maps.DeleteFunc(s.Attempts, func(_ key, a attempt) bool { return !rewind(a.At).Equal(a.At) })
	for k, since := range s.Detaching {
		s.Detaching[k] = rewind(since)
	}
	s.Surges = maps.Clone(s.Surges)
	for k, note := range s.Surges {
		s.Surges[k] = surgeNote{rewind(note.Since), note.Failed}
	}
	for i := range s.Handoffs {
		s.Handoffs[i].Detached = rewind(s.Handoffs[i].Detached)
	}
	if found {
		s.revise(now)
	}
}
