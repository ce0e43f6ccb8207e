package drainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
)

// The errors with which Run ends a drain that is not Drained.
var (
	ErrTimedOut = errors.New("the drain timed out")
	ErrBlocked  = errors.New("the drain is blocked")
	// ErrContested means that someone else kept opening the node.
	ErrContested = errors.New("the drain is contested")
)

const (
	firstBackoff = 200 * time.Millisecond
	lastBackoff  = 10 * time.Second
	// lastCall is how long past the deadline Run waits for the server.
	lastCall = 5 * time.Second
)

// Run drains a node to the end, and returns the last plan. The error is nil
// only if that is Drained. Run resumes a drain that is under way, and starts
// afresh after one that finished, timed out or was left for an hour. If someone
// opens the node it starts again, twice, but keeps its deadline.
//
// With a Client that is a [Watcher] it wakes when the node, its pods, their
// budgets or its attachments change; with any other, or no permission to watch,
// it polls. Passing errors are retried until the deadline. Cancelling ctx gives
// evictions in flight up to five seconds, and leaves the node cordoned and the drain
// ready to resume.
func (d *Drainer) Run(ctx context.Context, node string) (drain.Plan, error) {
	s := d.session(node)
	if client, ok := d.config.Client.(watchingReader); ok {
		s.watches = newWatchCache(ctx, client, d.config.Clock, node)
		defer s.watches.close()
	}
	s.resume = true
	return s.run(ctx)
}

func (s *session) run(ctx context.Context) (drain.Plan, error) {
	d, node := &Drainer{config: s.config}, s.name // Its deadline is pinned below.
	s.Drainer, s.running = d, true
	// An eviction in flight would not keep its turn from the next volume pod.
	if d.config.Concurrency > 1 && !d.config.Policy.Volumes.Serial {
		var cancel context.CancelFunc
		s.flights.background, cancel = context.WithCancel(ctx)
		defer func() {
			cancel()
			s.flights.running.Wait()
			_ = s.record() // The drain is over, and only the events are still due.
		}()
	}

	clock := d.config.Clock
	last := drain.Plan{Node: node, Deadline: d.config.Policy.Deadline}
	if timeout := d.config.Policy.Timeout; timeout > 0 && (last.Deadline.IsZero() || last.Deadline.Sub(clock.Now()) > timeout) {
		last.Deadline = clock.Now().Add(timeout)
	}
	backoff := firstBackoff
	for {
		plan, err := s.stepBefore(ctx, last.Deadline)
		if plan.Outcome != "" {
			last, d.config.Policy.Deadline = plan, plan.Deadline
		}
		lasting := s.failures.lasting(plan, err, s.uid != "", clock.Now())
		wait, wake := plan.RequeueAfter, s.waker
		switch {
		case err == nil && s.ends(plan):
			return plan, outcomeError(plan.Outcome)
		case ctx.Err() != nil:
			return last, ctx.Err()
		case err == nil:
			if backoff = firstBackoff; s.pool != nil && s.watches != nil && !slices.ContainsFunc(plan.Actions, func(a drain.Action) bool { return !a.Probe }) {
				// The lanes hold probes back, and an opening budget wakes the drain.
				wait = max(wait, yieldFor)
			}
		case lasting:
			return last, err
		case !last.Deadline.IsZero() && !clock.Now().Before(last.Deadline.Add(s.overtime())):
			last.Outcome, last.RequeueAfter = drain.TimedOut, 0
			return last, fmt.Errorf("%w: %w", ErrTimedOut, err)
		default:
			d.emit(Event{Kind: Retrying, Node: node, Err: err})
			suggested, _ := apierrors.SuggestsClientDelay(err)
			wait, wake = min(max(backoff, time.Duration(suggested)*time.Second), lastBackoff), nil
			if left := last.Deadline.Sub(clock.Now()); left > 0 {
				wait = min(wait, left)
			}
			backoff = min(2*backoff, lastBackoff)
		}
		for _, err := range s.watches.takeErrors() {
			d.emit(Event{Kind: Retrying, Node: node, Err: err})
		}

		timer := clock.NewTimer(wait)
		select {
		case <-ctx.Done():
		case <-wake:
		case <-timer.C():
		}
		timer.Stop()
	}
}

// stepBefore keeps a server that does not answer from holding Run past its deadline.
func (s *session) stepBefore(ctx context.Context, deadline time.Time) (drain.Plan, error) {
	if err := ctx.Err(); err != nil {
		return drain.Plan{}, err
	}
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		left := min(max(0, deadline.Sub(s.config.Clock.Now())), time.Hour)
		ctx, cancel = context.WithTimeout(ctx, left+lastCall)
		defer cancel()
	}
	return s.step(ctx)
}

// overtime is how long past the deadline errors are retried, so that one
// failure does not cancel an escalation.
func (s *session) overtime() time.Duration {
	if s.config.Policy.Escalation == drain.NoEscalation {
		return 0
	}
	return cmp.Or(s.config.Policy.StallAfter, time.Minute)
}

func outcomeError(outcome drain.Outcome) error {
	switch outcome {
	case drain.Drained:
		return nil
	case drain.TimedOut:
		return ErrTimedOut
	}
	return ErrBlocked
}
