package drainer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/kube"
)

// ErrConflict means that another drain of the same node stored its Progress
// first. Nothing was lost, and the next Step goes on from there.
var ErrConflict = errors.New("drain progress was changed by someone else")

// Store keeps the encoded Progress of each node for a host that does not want
// it on the node. The data is a few kilobytes of JSON.
type Store interface {
	// Load returns what was last saved, or nothing.
	Load(ctx context.Context, node *corev1.Node) ([]byte, error)
	// Save replaces old with data, and must fail if old is no longer what is
	// stored. Empty data deletes it.
	Save(ctx context.Context, node *corev1.Node, old, data []byte) error
}

var errDamaged = errors.New("abort the drain, or remove that, to start a new one")

// load reads the node and its Progress.
func (s *session) load(ctx context.Context, live bool) error {
	data, err := s.readStored(ctx, live)
	switch {
	case err != nil:
		return err
	case s.loaded && bytes.Equal(data, s.stored):
		// Progress in memory knows more than its encoding, so it stands until someone else saves.
		return nil
	}
	var progress drain.Progress
	if len(data) > 0 {
		err = progress.UnmarshalJSON(data)
	}
	if err == nil {
		s.adopt(progress, data)
		return nil
	}
	where := "annotation " + drain.ProgressAnnotation
	if s.config.Store != nil {
		where = "stored progress"
	}
	if err = fmt.Errorf("%s of node %s: %w", where, s.name, err); !errors.Is(err, drain.ErrProgressVersion) {
		s.stored, err = data, fmt.Errorf("%w; %w", err, errDamaged)
	}
	return lastingError{err}
}

// readStored reads the node, and returns its encoded Progress.
func (s *session) readStored(ctx context.Context, live bool) (data []byte, err error) {
	if err := s.readNode(ctx, live); err != nil {
		return nil, err
	}
	if s.config.Store == nil {
		data = []byte(s.node.Annotations[drain.ProgressAnnotation])
	} else if data, err = s.config.Store.Load(ctx, s.node); err != nil {
		return nil, fmt.Errorf("load drain progress of node %s: %w", s.name, err)
	}
	if s.running && len(data) == 0 && len(s.stored) > 0 {
		// It is stored again with its next revision. To do so at once would start a fight.
		s.stored = nil
		s.emit(Event{Kind: ProgressLost, Node: s.name})
	}
	return data, nil
}

func (s *session) adopt(progress drain.Progress, data []byte) {
	s.progress, s.stored, s.storedRevision, s.loaded = progress, data, progress.Revision(), true
}

func withAnnotation(node *corev1.Node, data []byte) *corev1.Node {
	changed := *node
	changed.Annotations = make(map[string]string, len(node.Annotations)+1)
	maps.Copy(changed.Annotations, node.Annotations)
	changed.Annotations[drain.ProgressAnnotation] = string(data)
	if len(data) == 0 {
		delete(changed.Annotations, drain.ProgressAnnotation)
	}
	return &changed
}

// save makes progress the session's, and stores it if its revision is new.
func (s *session) save(ctx context.Context, progress drain.Progress) error {
	if progress.Revision() == s.storedRevision {
		s.progress, s.started = progress, progress.Started()
		return nil
	}
	return kube.RetryOnConflict(func(again bool) error {
		if again {
			if data, err := s.readStored(ctx, true); err != nil || !bytes.Equal(data, s.stored) {
				return cmp.Or(err, fmt.Errorf("node %s: %w", s.name, ErrConflict))
			}
		}
		err := s.write(ctx, s.node, &progress)
		if err == nil {
			s.started = progress.Started()
		}
		return err
	})
}

// write stores a changed node and Progress, of which nil deletes what is
// stored. In the annotation the two are one patch. With a Store the node goes first.
func (s *session) write(ctx context.Context, changed *corev1.Node, progress *drain.Progress) (err error) {
	var data []byte
	if progress == nil {
		progress = &drain.Progress{}
	} else if data, err = progress.MarshalJSON(); err != nil {
		return err
	}
	store := s.config.Store
	if store == nil {
		changed = withAnnotation(changed, data)
	}
	if changed != s.node {
		node, err := s.config.Client.PatchNode(kube.As(ctx, s.config.Policy.Cordon.FieldManager), s.node, changed)
		if err != nil {
			return err
		}
		s.node, s.patchedAt = node, s.config.Clock.Now()
	}
	if store != nil && !bytes.Equal(data, s.stored) {
		if err := store.Save(ctx, s.node, s.stored, data); err != nil {
			return fmt.Errorf("save drain progress of node %s: %w", s.name, err)
		}
	}
	s.adopt(*progress, data)
	return nil
}
