package drainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/kube"
)

// maxRestarts bounds the allowances that one Run can be made to spend.
const maxRestarts = 2

// ownProgress returns the loaded Progress, or a new one if that is of an earlier drain.
func (s *session) ownProgress() drain.Progress {
	now, policy, started := s.config.Clock.Now(), &s.config.Policy, s.progress.Started()
	switch {
	case s.config.DrainID != "":
		return s.progress.Named(s.config.DrainID)
	case !s.resume:
		return s.progress
	case policy.Timeout > 0 && policy.Escalation == drain.NoEscalation && !started.IsZero() && now.Sub(started) >= policy.Timeout:
		// It has timed out, though no plan got to store that.
		return s.progress.Resume(now.Add(drain.Never))
	}
	return s.progress.Resume(now)
}

func (s *session) cordon(ctx context.Context, live bool) error {
	return kube.RetryOnConflict(func(again bool) error {
		if err := s.load(ctx, live || again); err != nil {
			return err
		}
		closed, progress := s.config.Policy.Cordon.Apply(s.node, s.ownProgress())
		if closed == s.node {
			// The first plan stores this before it acts.
			s.progress, s.resume = progress, false
			return nil
		}
		if err := s.close(ctx, closed, progress); err != nil {
			return err
		}
		s.resume = false
		// Pods that were read before this cordon say nothing about it.
		s.watches.forget(drain.Query{Kind: drain.KindPod, Node: s.name})
		s.emit(Event{Kind: Cordoned, Node: s.name})
		return nil
	})
}

// close writes the marks and the claim to them. With a Store these are two
// writes, and the claim goes first, as a failed Save would otherwise lose it.
func (s *session) close(ctx context.Context, closed *corev1.Node, progress drain.Progress) error {
	if s.config.Store == nil {
		return s.write(ctx, closed, &progress)
	}
	open, unclaimed := s.node, s.progress
	// The stored drain may have closed the node since we read it, and must not be ended for that.
	if !unclaimed.Started().IsZero() {
		if err := s.readNode(ctx, true); err != nil || s.node.ResourceVersion != open.ResourceVersion {
			return cmp.Or(err, error(apierrors.NewConflict(corev1.Resource("nodes"), s.name, errors.New("it has changed"))))
		}
	}
	if err := s.write(ctx, s.node, &progress); err != nil {
		return err
	}
	err := s.write(ctx, closed, &progress)
	if apierrors.IsConflict(err) || apierrors.IsForbidden(err) {
		// Whoever sets these marks next, they are not ours. This fails if another drain has saved since.
		_ = s.write(ctx, s.node, &unclaimed)
	}
	return err
}

// countRestart ends a Run whose drain keeps being started anew under it.
func (s *session) countRestart(plan drain.Plan) error {
	if !s.running || s.started.IsZero() || !s.progress.Started().IsZero() && plan.Progress.Started().Equal(s.started) {
		return nil
	}
	s.started, s.restarts = time.Time{}, s.restarts+1
	err := fmt.Errorf("someone uncordoned node %s during its drain, or began another drain of it", s.name)
	if s.restarts > maxRestarts {
		return lastingError{fmt.Errorf("%w: %w, %d times", ErrContested, err, s.restarts)}
	}
	s.emit(Event{Kind: Restarted, Node: s.name, Err: err})
	return nil
}

func (s *session) abort(ctx context.Context) error {
	return kube.RetryOnConflict(func(bool) error {
		if err := s.load(ctx, true); err != nil && !errors.Is(err, errDamaged) {
			return err
		}
		if err := s.restore(ctx); err != nil || len(s.stored) == 0 {
			return err
		}
		if err := s.write(ctx, s.progress.Uncordon(s.node), nil); err != nil {
			return err
		}
		s.emit(Event{Kind: Aborted, Node: s.name})
		return nil
	})
}
