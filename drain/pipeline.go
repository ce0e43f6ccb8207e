package drain

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// ErrUnknownNode means that the Snapshot has no such node.
var ErrUnknownNode = errors.New("node not found")

// Plan decides what the drain of a node does next. It is pure.
//
// The caller closes the node first (Cordon.Apply) and reads its pods after
// that. It then stores the plan's Progress if the Revision changed, applies
// the Actions, passes each answer to Progress.Record, and plans again within
// RequeueAfter. Package drainer does all this.
func (p Policy) Plan(snapshot *Snapshot, node string, progress Progress, now time.Time) (Plan, error) {
	s, err := newScene(p, snapshot, node, now)
	if err != nil {
		return Plan{}, err
	}
	if !s.podsRead {
		return askForPods(s, progress), nil
	}
	verdicts := classify(s, progress)
	graph, err := order(s, verdicts)
	if err != nil {
		return Plan{}, err
	}
	volumes := track(s, verdicts, graph)
	agenda := schedule(s, verdicts, graph, volumes)
	findings := diagnose(s, verdicts, agenda)
	return conclude(s, verdicts, graph, volumes, agenda, findings), nil
}

// scene is the input of one plan. No stage changes it, nor the value that an
// earlier stage returned.
type scene struct {
	policy   Policy
	snapshot *Snapshot
	node     *corev1.Node
	pods     []*corev1.Pod
	podsRead bool
	now      time.Time
}

// newScene makes do with a name if nodes were not read but pods name it.
func newScene(policy Policy, snapshot *Snapshot, name string, now time.Time) (*scene, error) {
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	s := &scene{policy: policy.withDefaults(), snapshot: snapshot.view(&sets.Set[Query]{}), now: now.UTC()}
	node, nodeRead := s.snapshot.Node(name)
	if name != "" {
		s.pods, s.podsRead = s.snapshot.PodsOn(name)
	}
	if node == nil {
		if nodeRead || len(s.pods) == 0 {
			return nil, fmt.Errorf("%w: %q", ErrUnknownNode, name)
		}
		node = &corev1.Node{}
		node.Name = name
	}
	s.node = node
	return s, nil
}

func (s *scene) context() Context { return Context{Now: s.now, Node: s.node, Snapshot: s.snapshot} }

// unread returns the lookups so far that found nothing read.
func (s *scene) unread() []Query {
	return slices.SortedFunc(maps.Keys(*s.snapshot.misses), Query.compare)
}

// alarm is the earliest time at which a stage would decide otherwise.
type alarm struct {
	now  time.Time
	wake time.Duration
}

func (s *scene) newAlarm() alarm { return alarm{s.now, slowestPoll} }

// elapsed reports whether d has passed since a time, and if not sets the alarm for then.
func (a *alarm) elapsed(since time.Time, d time.Duration) bool {
	passed := a.now.Sub(since)
	if passed >= d && d != Never {
		return true
	}
	if remaining := d - passed; remaining > 0 {
		a.wake = min(a.wake, remaining)
	}
	return false
}

func (a *alarm) reached(t time.Time) bool { return a.elapsed(t, 0) }
