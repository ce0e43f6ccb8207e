package nodesim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

// slack is the time that may pass between a decision and its write.
const slack = 10 * time.Second

// Stats counts what the histories held, so that a test can tell that they were not idle.
type Stats struct {
	Writes, Errors, Crashes, Conflicts, StaleReads, FalseGones, NamesReused  int
	OrphansDeleted, DeadDeleted, Released, Tainted, Braked, RateLimited      int
	MachinesDeleted, Evictions, DeletionsDone, PhasesTimedOut, PhasesSkipped int
}

// Breakage spoils the subject, to show that the checks can fail.
type Breakage struct {
	Config   func(*reconciler.Config)
	Deletion func(*reconciler.Deletion)
}

// host is the model's machine controller.
type host struct {
	*world
	breakage Breakage
}

func newHost(seed uint64, stats *Stats, breakage Breakage) host {
	w := &world{rng: rand.New(rand.NewPCG(seed, 8)), stats: stats, strict: seed%2 == 1,
		clock: clocktesting.NewFakeClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))}
	policy := &lifecycle.DeadNodePolicy{OutOfService: true, RateLimit: lifecycle.RateLimit{Deletions: maxDeletions, Per: deletionWindow}}
	if w.strict {
		policy.CrossCheck = lifecycle.CrossCheckStrict
	}
	w.config = reconciler.Config{Client: server{w}, Cache: cache{w}, Machines: machineAPI{w}, Instances: provider{w},
		DeadNodes: policy, History: historyStore{w}, Clock: w.clock, DrainConcurrency: 1,
		OnEvent: func(e reconciler.Event) {
			switch e.Phase.Outcome {
			case lifecycle.OutcomeTimedOut:
				stats.PhasesTimedOut++
			case lifecycle.OutcomeSkipped:
				stats.PhasesSkipped++
			}
		}}
	if breakage.Config != nil {
		breakage.Config(&w.config)
	}
	w.past = append(w.past, w.current())
	w.launch(anchor, false)
	return host{w, breakage}
}

// begin starts a call, in a new process if the last one crashed.
func (h host) begin() *reconciler.Reconciler {
	if h.runner == nil || h.call.crashed {
		var err error
		if h.runner, err = reconciler.New(h.config); err != nil {
			panic(err) // a mistake in the test
		}
	}
	h.call = call{}
	return h.runner
}

func (h host) sweep() []reconciler.Result {
	results, err := h.begin().Sweep(context.Background())
	for _, r := range results {
		if r.DeadNode.Reason == lifecycle.ReasonRateLimited {
			h.stats.RateLimited++
		}
		if r.Err != nil && r.RequeueAfter <= 0 {
			h.violate("a failed step on %s asks for no other", r.Node)
		}
	}
	if err != nil && !h.faulty && !h.call.crashed {
		h.violate("a sweep failed with no fault: %v", err)
	}
	return results
}

func (h host) stepDeletions() {
	for _, m := range h.machines {
		if m.exists && m.Deleting {
			h.stepDeletion(m)
		}
	}
}

func (h host) stepDeletion(m *machine) {
	runner := h.begin()
	state, err := h.look(m.instance)
	if err != nil {
		state = lifecycle.InstanceUnknown
	}
	h.call.deleting, h.call.toldGone = m, state == lifecycle.InstanceGone
	d := reconciler.Deletion{Machine: m.Machine, State: m.state, Policy: m.policy, Instance: state,
		Hooks:          lifecycle.Hooks{PreDrain: m.preDrain, PreTerminate: m.preTerminate},
		DeleteInstance: func(context.Context) (bool, error) { return h.deleteInstance(m) }}
	if h.breakage.Deletion != nil {
		h.breakage.Deletion(&d)
	}
	result, _ := runner.StepDeletion(context.Background(), d)
	switch {
	case h.arrive() != nil:
	case result.Plan.Phase == lifecycle.PhaseDone:
		if m.exists = false; m.instance.state != lifecycle.InstanceGone {
			h.violate("the deletion of %s is done, and its instance exists", m.Name)
		}
		h.stats.DeletionsDone++
		_ = h.written("release machine %s", m.Name)
	case result.RequeueAfter <= 0:
		h.violate("the deletion of %s is not done, and asks for no further step", m.Name)
	case result.State != m.state:
		m.state = result.State
		_ = h.written("machine %s is at %s", m.Name, result.Plan.Phase)
	}
}

// deleteInstance takes two calls, as a real provider's takes time.
func (h host) deleteInstance(m *machine) (gone bool, err error) {
	if err := h.arrive(); err != nil {
		return true, err
	}
	h.judgeInstanceDelete(m)
	gone, m.deleteCalled = m.deleteCalled, true
	if gone {
		m.instance.state = lifecycle.InstanceGone
	}
	return gone, h.written("delete the instance of %s", m.Name)
}

// settle runs without faults for long enough to finish everything, and judges the end.
func (h host) settle() error {
	h.faulty, h.wrongRegion = false, false
	for _, m := range h.machines {
		m.ProviderID = m.instance.id
	}
	for range 30 {
		h.advance(deletionWindow / 4)
		h.sweep()
		h.stepDeletions()
		for _, m := range h.machines {
			m.preDrain, m.preTerminate = nil, nil
		}
	}
	h.crashIn = 0
	h.judgeEnd(h.sweep())
	return h.violation
}

// Run plays the random history of one seed, and returns its first violation.
func Run(seed uint64, stats *Stats, breakage Breakage) error {
	h := newHost(seed, stats, breakage)
	for i := range 3 + h.rng.IntN(4) {
		h.launch(fmt.Sprint("n", i), h.chance(65))
	}
	h.advance(time.Duration(h.rng.IntN(20)) * time.Minute)
	h.faulty = true
	for range 80 {
		switch roll := h.rng.IntN(100); {
		case roll < 22:
			h.event()
		case roll < 45:
			h.advance(time.Duration(h.rng.IntN(400)) * time.Second)
		case roll < 60:
			_, _ = h.begin().Step(context.Background(), fmt.Sprint("n", h.rng.IntN(7)))
		case roll < 75:
			h.sweep()
		case roll < 95:
			h.stepDeletions()
		default:
			h.wrongRegion = !h.wrongRegion && h.chance(50)
			h.logf("wrong region: %v", h.wrongRegion)
		}
	}
	if err := h.settle(); err != nil {
		return fmt.Errorf("seed %d: %w", seed, err)
	}
	return nil
}

// RunCrash removes one machine, by force or by the sequence, and crashes after
// the given write of that. It reports whether there were that many.
func RunCrash(force bool, write int) (crashed bool, err error) {
	var stats Stats
	h := newHost(0, &stats, Breakage{})
	m := h.launch("n0", true).machine
	h.advance(time.Hour)
	h.sweep()
	m.exists, m.Deleting, h.crashIn = !force, true, write
	if err := h.settle(); err != nil {
		return false, err
	}
	if h.node("n0") != nil {
		h.violate("the node outlived its machine")
	}
	return stats.Crashes > 0, h.violation
}
