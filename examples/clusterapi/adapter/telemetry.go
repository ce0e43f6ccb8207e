package adapter

import (
	"errors"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"

	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

type telemetry struct {
	machines                    schema.GroupVersionKind
	recorder                    events.EventRecorder
	evictions, blockers, phases *prometheus.CounterVec
}

// Telemetry returns a reconciler.Config.OnEvent that reports deletions as metrics,
// and as Events on the host's machines, which are of the given kind.
func Telemetry(machines schema.GroupVersionKind, recorder events.EventRecorder, registry prometheus.Registerer) (func(reconciler.Event), error) {
	var err error
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "drainkit", Name: name, Help: help}, labels)
		err = errors.Join(err, registry.Register(c))
		return c
	}
	t := &telemetry{
		machines:  machines,
		recorder:  recorder,
		evictions: counter("evictions_total", "Evictions, by the server's answer.", "result"),
		blockers:  counter("blockers_seen_total", "Blockers, counted once in each pass that finds them.", "reason"),
		phases:    counter("deletion_phases_total", "Phases of machine deletions that have ended.", "phase", "outcome"),
	}
	return t.onEvent, err
}

func (t *telemetry) onEvent(e reconciler.Event) {
	switch e.Kind {
	case reconciler.Draining:
		t.onDrain(e.Machine, e.Drain)
	case reconciler.PhaseEnded:
		t.onPhase(e)
	}
}

func (t *telemetry) onDrain(m lifecycle.Machine, e drainer.Event) {
	switch e.Kind {
	case drainer.Accepted, drainer.Rejected:
		t.evictions.WithLabelValues(string(e.Kind)).Inc()
	case drainer.ReadSkipped:
		t.record(m, corev1.EventTypeWarning, "ReadSkipped", "Read"+string(e.Query.Kind), e.Err.Error())
	case drainer.Planned:
		for _, b := range e.Plan.Blockers {
			t.blockers.WithLabelValues(string(b.Reason)).Inc()
			t.record(m, corev1.EventTypeWarning, string(b.Reason), "Drain", b.String()+". "+b.Remedy)
		}
	}
}

func (t *telemetry) onPhase(e reconciler.Event) {
	phase, outcome := string(e.Phase.Phase), string(e.Phase.Outcome)
	t.phases.WithLabelValues(phase, outcome).Inc()
	switch e.Phase.Outcome {
	case lifecycle.OutcomeCompleted:
		t.record(e.Machine, corev1.EventTypeNormal, phase+outcome, phase, "Phase "+phase+" is complete")
	case lifecycle.OutcomeTimedOut:
		t.record(e.Machine, corev1.EventTypeWarning, phase+outcome, phase, "Phase "+phase+" timed out, and the deletion goes on")
	}
}

func (t *telemetry) record(m lifecycle.Machine, kind, reason, action, note string) {
	ref := &corev1.ObjectReference{
		APIVersion: t.machines.GroupVersion().String(), Kind: t.machines.Kind, Namespace: m.Namespace, Name: m.Name, UID: m.UID,
	}
	// The server refuses a note of over 1,024 bytes.
	t.recorder.Eventf(ref, nil, kind, reason, action, "%s", strings.ToValidUTF8(note[:min(len(note), 1024)], ""))
}
