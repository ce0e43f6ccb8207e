package drain

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// ProgressAnnotation is the node annotation in which the runner keeps
// Progress by default. Plans read it on other nodes to name their drains.
const ProgressAnnotation = "drainkit.io/progress"

const (
	// saveEvery limits how often timers alone make Progress worth storing. A
	// timer that is not stored starts again at the next plan, so it can run
	// this much late and never early.
	saveEvery = 5 * time.Second
	// heartbeatEvery and abandonedAfter tell a slow drain from a forgotten one.
	heartbeatEvery = 10 * time.Minute
	abandonedAfter = time.Hour
)

// Progress is all the memory of one drain: the loop allowance, the timers, the
// server's last answers, and which marks on the node are ours. It is a value
// that no method changes, and it encodes as versioned JSON. The zero Progress,
// or one from another node of the same name, starts a new drain.
type Progress struct {
	s state
}

// Revision changes whenever Progress has to be stored. Store it before any
// action of the plan that returned it, with compare-and-swap.
func (p Progress) Revision() int { return p.s.Revision }

// Started returns the time of the drain's first plan, or zero before that.
func (p Progress) Started() time.Time { return p.s.Started }

// OwnsCordon reports whether the drain, rather than someone else, made the
// node unschedulable.
func (p Progress) OwnsCordon() bool { return p.s.Marks.Unschedulable }

// Resume is for a drain that someone has just asked for. It returns p if that
// drain is under way. If it finished, or nothing has planned it for an hour,
// the result starts a new drain that still knows which marks are ours.
func (p Progress) Resume(now time.Time) Progress {
	if !p.s.Started.IsZero() && (p.s.Finished || now.Sub(p.s.Updated) > abandonedAfter) {
		return p.renewed()
	}
	return p
}

func (p Progress) renewed() Progress {
	return Progress{state{NodeUID: p.s.NodeUID, Revision: p.s.Revision + 1, Marks: p.s.Marks}}
}

// forNode drops what was remembered of another node.
func (p Progress) forNode(node *corev1.Node) Progress {
	if p.s.NodeUID != node.UID {
		return Progress{state{NodeUID: node.UID, Revision: p.s.Revision + 1}}
	}
	return p
}

// clone returns a state that shares nothing that a plan changes in place.
func (s state) clone() state {
	s.Pods = slices.Clone(s.Pods)
	s.Workloads = maps.Clone(s.Workloads)
	return s
}

// revise marks s as having to be stored.
func (s *state) revise(now time.Time) {
	s.Revision++
	s.Updated = now
	s.unsaved = false
}

// sealed returns the Progress at the end of a plan. Changed timers make it
// worth storing, but not more often than saveEvery.
func (s state) sealed(finished bool, now time.Time) Progress {
	idle := now.Sub(s.Updated)
	if s.Finished != finished || s.unsaved && idle >= saveEvery || !finished && idle >= heartbeatEvery {
		s.Finished = finished
		s.revise(now)
	}
	return Progress{s}
}
