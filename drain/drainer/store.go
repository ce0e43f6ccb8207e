package drainer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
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

// maxConflicts bounds the retries of a node patch. The kubelet and the
// attach-detach controller write to the node all through a drain.
const maxConflicts = 5

// lastingError is one that no retry will mend.
type lastingError struct{ error }

func (e lastingError) Unwrap() error { return e.error }

// load reads the node and its Progress.
func (s *session) load(ctx context.Context, live bool) error {
	if err := s.readNode(ctx, live); err != nil {
		return err
	}
	data, where := annotation(s.node), "annotation "+drain.ProgressAnnotation
	if store := s.config.Store; store != nil {
		var err error
		if data, err = store.Load(ctx, s.node); err != nil {
			return fmt.Errorf("load drain progress of node %s: %w", s.name, err)
		}
		where = "stored progress"
	}
	// Progress in memory knows more than its encoding, so it stands until
	// someone else saves.
	if s.loaded && bytes.Equal(data, s.stored) {
		return nil
	}
	var progress drain.Progress
	if len(data) > 0 {
		if err := progress.UnmarshalJSON(data); err != nil {
			return lastingError{fmt.Errorf("%s of node %s: %w", where, s.name, err)}
		}
	}
	s.adopt(progress, data)
	return nil
}

func (s *session) adopt(progress drain.Progress, data []byte) {
	s.progress, s.stored, s.storedRevision, s.loaded = progress, data, progress.Revision(), true
}

func annotation(node *corev1.Node) []byte { return []byte(node.Annotations[drain.ProgressAnnotation]) }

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
		s.progress = progress
		return nil
	}
	data, err := progress.MarshalJSON()
	if err != nil {
		return err
	}
	for conflicts := 0; ; conflicts++ {
		err := s.write(ctx, s.node, progress, data)
		if !apierrors.IsConflict(err) || s.config.Store != nil || conflicts == maxConflicts {
			return err
		}
		if err := s.readNode(ctx, true); err != nil {
			return err
		}
		if !bytes.Equal(annotation(s.node), s.stored) {
			return fmt.Errorf("node %s: %w", s.name, ErrConflict)
		}
	}
}

// write stores a changed node and Progress. In the annotation the two are one
// patch. With a Store the node goes first, so that a crash in between leaves a
// cordon that we do not claim, and never a claim to someone else's.
func (s *session) write(ctx context.Context, changed *corev1.Node, progress drain.Progress, data []byte) error {
	store := s.config.Store
	if store == nil {
		changed = withAnnotation(changed, data)
	}
	if changed != s.node {
		node, err := s.config.Client.PatchNode(ctx, s.node, changed)
		if err != nil {
			return err
		}
		s.node = node
	}
	if store != nil {
		if err := store.Save(ctx, s.node, s.stored, data); err != nil {
			return fmt.Errorf("save drain progress of node %s: %w", s.name, err)
		}
	}
	s.adopt(progress, data)
	return nil
}
