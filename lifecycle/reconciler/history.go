package reconciler

import (
	"bytes"
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// HistoryStore keeps the encoded lifecycle.History, so that the rate limit holds
// across restarts and replicas.
type HistoryStore interface {
	// Load returns what was last saved, or nothing.
	Load(ctx context.Context) ([]byte, error)
	// Save replaces old with data, and must fail if old is no longer what is stored.
	// After a Conflict API error, the node is judged again at once.
	Save(ctx context.Context, old, data []byte) error
}

type memoryHistory struct {
	mu   sync.Mutex
	data []byte
}

func (m *memoryHistory) Load(context.Context) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.data, nil
}

func (m *memoryHistory) Save(_ context.Context, old, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !bytes.Equal(old, m.data) {
		return apierrors.NewConflict(schema.GroupResource{Resource: "history"}, "deletions", errors.New("another node was deleted meanwhile"))
	}
	m.data = data
	return nil
}
