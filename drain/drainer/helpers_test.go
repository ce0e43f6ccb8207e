package drainer_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain/drainer"
)

// eventLog keeps the events of the drainers that it makes.
type eventLog struct{ events []drainer.Event }

func (l *eventLog) newDrainer(t *testing.T, config drainer.Config) *drainer.Drainer {
	t.Helper()
	next := config.OnEvent
	config.OnEvent = func(e drainer.Event) {
		l.events = append(l.events, e)
		if next != nil {
			next(e)
		}
	}
	d, err := drainer.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func (l *eventLog) of(kind drainer.EventKind) (events []drainer.Event) {
	for _, e := range l.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

// removed lists, in order, the workloads of the pods whose removal was accepted.
func (l *eventLog) removed() string {
	var apps []string
	for _, e := range l.of(drainer.Accepted) {
		apps = append(apps, appOf(e))
	}
	return strings.Join(apps, " ")
}

func appOf(e drainer.Event) string {
	app, _, _ := strings.Cut(e.Action.Pod.Name, "-")
	return app
}

// memoryStore is a host's Store for one node.
type memoryStore struct {
	data []byte
	err  error
}

func (s *memoryStore) Load(context.Context, *corev1.Node) ([]byte, error) { return s.data, nil }

func (s *memoryStore) Save(_ context.Context, _ *corev1.Node, old, data []byte) error {
	switch {
	case s.err != nil:
		return s.err
	case !bytes.Equal(old, s.data):
		return errors.New("stale progress")
	}
	s.data = data
	return nil
}
