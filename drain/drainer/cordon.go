package drainer

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
)

// editNode loads the node and calls edit, again if someone else wrote first.
func (s *session) editNode(ctx context.Context, live bool, edit func() error) error {
	for conflicts := 0; ; conflicts++ {
		if err := s.load(ctx, live || conflicts > 0); err != nil {
			return err
		}
		if err := edit(); !apierrors.IsConflict(err) || conflicts == maxConflicts {
			return err
		}
	}
}

func (s *session) cordon(ctx context.Context, live bool) error {
	return s.editNode(ctx, live, func() error {
		progress := s.progress
		if s.resume {
			progress = progress.Resume(s.config.Clock.Now())
		}
		closed, progress := s.config.Policy.Cordon.Apply(s.node, progress)
		if closed == s.node {
			// The first plan stores this before it acts.
			s.progress, s.resume = progress, false
			return nil
		}
		data, err := progress.MarshalJSON()
		if err != nil {
			return err
		}
		if err := s.write(ctx, closed, progress, data); err != nil {
			return err
		}
		s.resume = false
		// Pods that were read before this cordon say nothing about it.
		s.watches.forget(drain.Query{Kind: drain.KindPod, Node: s.name})
		s.emit(Event{Kind: Cordoned, Node: s.name})
		return nil
	})
}

func (s *session) abort(ctx context.Context) error {
	return s.editNode(ctx, true, func() error {
		if len(s.stored) == 0 {
			return nil
		}
		if err := s.write(ctx, s.progress.Uncordon(s.node), drain.Progress{}, nil); err != nil {
			return err
		}
		s.emit(Event{Kind: Aborted, Node: s.name})
		return nil
	})
}
