package drainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
)

// The errors with which Run ends a drain that is not Drained.
var (
	ErrTimedOut = errors.New("the drain timed out")
	ErrBlocked  = errors.New("the drain is blocked")
)

const (
	firstBackoff = 200 * time.Millisecond
	lastBackoff  = 10 * time.Second
	// lastCall is how long past the deadline Run waits for the server.
	lastCall = 5 * time.Second
	// maxUnauthorized 401s in a row end Run. client-go renews a credential only
	// after one, and still returns it.
	maxUnauthorized = 5
)

// Run drains a node to the end, and returns the last plan. The error is nil
// only if that is Drained. Run resumes a drain that is under way, and starts
// afresh after one that finished or was left for an hour.
//
// With a Client from NewClient it wakes when the node, its pods, their budgets
// or its attachments change; with any other, or no permission to watch, it
// polls. Passing errors are retried until the deadline. Cancelling ctx leaves
// the node cordoned and the drain ready to resume.
func (d *Drainer) Run(ctx context.Context, node string) (drain.Plan, error) {
	s := d.session(node)
	s.resume = true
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
	var changed <-chan struct{}
	if client, ok := d.config.Client.(clientsetClient); ok {
		s.watches = newWatchCache(ctx, client, d.config.Clock, node)
		defer s.watches.close()
		changed = s.watches.changed
	}

	clock := d.config.Clock
	last := drain.Plan{Node: node, Deadline: d.config.Policy.Deadline}
	if timeout := d.config.Policy.Timeout; timeout > 0 && (last.Deadline.IsZero() || last.Deadline.Sub(clock.Now()) > timeout) {
		last.Deadline = clock.Now().Add(timeout)
	}
	backoff, unauthorized := firstBackoff, 0
	for {
		plan, err := s.stepBefore(ctx, last.Deadline)
		if plan.Outcome != "" {
			last = plan
		}
		if unauthorized++; !apierrors.IsUnauthorized(err) {
			unauthorized = 0
		}
		wait, wake := plan.RequeueAfter, changed
		switch {
		case err == nil && s.ends(plan):
			return plan, outcomeError(plan.Outcome)
		case ctx.Err() != nil:
			return last, ctx.Err()
		case err == nil:
			backoff = firstBackoff
		case s.isLasting(err) || unauthorized == maxUnauthorized:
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

// isLasting reports whether a retry is pointless. A server that has never
// answered counts: its address is more likely wrong than it is down.
func (s *session) isLasting(err error) bool {
	var lasting lastingError
	var status apierrors.APIStatus
	return errors.As(err, &lasting) || errors.Is(err, drain.ErrUnknownNode) || errors.Is(err, errUnknownAction) ||
		apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		s.node == nil && (!errors.As(err, &status) || apierrors.IsUnauthorized(err))
}
