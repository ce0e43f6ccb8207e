package drainer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/drainkit/drainkit/drain"
)

// stragglersAfter is when Run stops waiting for the actions of a pass.
const stragglersAfter = actFor + time.Second

var errUnanswered = errors.New("the server has not answered yet")

// flights tracks the actions that have been sent. Step waits for all of them.
// Run goes on without a slow one, so that one pod behind a hanging webhook
// does not hold up the rest, and takes its answer in a later pass.
type flights struct {
	// background, set by Run, is the context of actions that may outlive a pass.
	background context.Context
	running    sync.WaitGroup

	mu      sync.Mutex
	pending []drain.Action
	landed  []result
}

func (f *flights) run(ctx context.Context, clock clock.Clock, send func(context.Context)) {
	if f.background == nil {
		send(ctx)
		return
	}
	f.mu.Lock()
	earlier := slices.Clone(f.pending)
	f.mu.Unlock()
	done := make(chan struct{})
	f.running.Go(func() {
		defer close(done)
		send(f.background)
	})
	timer := clock.NewTimer(stragglersAfter)
	defer timer.Stop()
	select {
	case <-done:
		return
	case <-ctx.Done():
		return
	case <-timer.C():
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, action := range f.pending {
		if !slices.Contains(earlier, action) {
			f.landed = append(f.landed, result{action, errUnanswered, clock.Now()})
		}
	}
}

// depart reports whether to send an action. One whose pod is still waiting for
// an answer counts as another failure instead.
func (f *flights) depart(action drain.Action, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.ContainsFunc(f.pending, func(a drain.Action) bool { return a.Pod == action.Pod }) {
		f.landed = append(f.landed, result{action, errUnanswered, now})
		return false
	}
	f.pending = append(f.pending, action)
	return true
}

// land drops the answer to an action that we cancelled ourselves.
func (f *flights) land(r result, cancelled bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending = slices.DeleteFunc(f.pending, func(a drain.Action) bool { return a.Pod == r.action.Pod })
	if !cancelled {
		f.landed = append(f.landed, r)
	}
}

// take returns the answers in the order of their pods, and of their arrival.
func (f *flights) take() []result {
	f.mu.Lock()
	defer f.mu.Unlock()
	results := f.landed
	f.landed = nil
	slices.SortStableFunc(results, func(a, b result) int { return a.action.Pod.Compare(b.action.Pod) })
	return results
}
