package controllerruntime_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/adapter/controllerruntime"
	"github.com/drainkit/drainkit/drain/drainer"
)

// recorded returns the Events that client-go's own recorder stores for these events of a drain.
func recorded(t *testing.T, passes ...drainer.Event) (stored []eventsv1.Event) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		api := fake.NewClientset().EventsV1()
		broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: api})
		defer broadcaster.Shutdown()
		must(t, broadcaster.StartRecordingToSinkWithContext(ctx))
		telemetry, err := controllerruntime.NewTelemetry(spaced{broadcaster.NewRecorder(scheme.Scheme, "test")}, nil)
		must(t, err)
		for _, e := range passes {
			telemetry.Drainer(logr.Discard(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})(e)
		}
		synctest.Wait()
		list, err := api.Events("default").List(ctx, metav1.ListOptions{})
		must(t, err)
		stored = list.Items
	})
	return stored
}

// spaced lets virtual time pass between Events, which are named after it.
type spaced struct{ events.EventRecorder }

func (s spaced) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	s.EventRecorder.Eventf(regarding, related, kind, reason, action, note, args...)
	<-time.After(time.Millisecond)
}

func heldBy(budgets ...string) *drain.Plan {
	plan := &drain.Plan{}
	for _, name := range budgets {
		plan.Blockers = append(plan.Blockers, drain.Blocker{Reason: "Budget", Chain: []drain.Cause{{Object: drain.Ref{Kind: drain.KindBudget, Namespace: "ns", Name: name}}}})
	}
	return plan
}

func TestBlockersOfOneReasonAreEventsOfTheirOwn(t *testing.T) {
	pass := drainer.Event{Kind: drainer.Planned, Plan: heldBy("web", "db")}
	if stored := recorded(t, pass, pass); len(stored) != 2 || stored[0].Note == stored[1].Note {
		t.Errorf("stored %+v", stored)
	}
}

func TestAShadowRecordsNoEvents(t *testing.T) {
	skipped := drainer.Event{Kind: drainer.ReadSkipped, Query: drain.Query{Kind: drain.KindBudget}, Err: errors.New("forbidden"), DryRun: true}
	if stored := recorded(t, skipped, drainer.Event{Kind: drainer.Planned, Plan: heldBy("web"), DryRun: true}); len(stored) > 0 {
		t.Errorf("stored %+v", stored)
	}
}
