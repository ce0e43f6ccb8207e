package controllerruntime

import (
	"errors"
	"strings"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
	"github.com/drainkit/drainkit/taints/evictor"
)

// Telemetry turns the runners' events into log lines, Kubernetes Events and
// metrics. Make one for each process. Its methods return a runner's Config.OnEvent.
type Telemetry struct {
	recorder                            events.EventRecorder
	evictions, blockers, phases, taints *prometheus.CounterVec
}

// NewTelemetry registers the metrics. With a nil recorder there are no Events,
// and with a nil registry no metrics.
func NewTelemetry(recorder events.EventRecorder, registry prometheus.Registerer) (*Telemetry, error) {
	var err error
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "drainkit", Name: name, Help: help}, labels)
		if registry != nil {
			err = errors.Join(err, registry.Register(c))
		}
		return c
	}
	t := &Telemetry{
		recorder:  recorder,
		evictions: counter("evictions_total", "Evictions, by the server's answer.", "result"),
		blockers:  counter("blockers_seen_total", "Blockers, counted once in each pass that finds them.", "reason"),
		phases:    counter("deletion_phases_total", "Phases of machine deletions that have ended.", "phase", "outcome"),
		taints:    counter("taint_events_total", "Events of the taint evictor.", "kind"),
	}
	return t, err
}

// Drainer reports a drain, with its Events on regarding, such as the Machine or the Node.
func (t *Telemetry) Drainer(log logr.Logger, regarding runtime.Object) func(drainer.Event) {
	return func(e drainer.Event) { t.onDrain(log, regarding, e) }
}

func (t *Telemetry) onDrain(log logr.Logger, regarding runtime.Object, e drainer.Event) {
	log, pod := log.WithValues("node", e.Node), e.Action.Pod.Namespace+"/"+e.Action.Pod.Name
	switch e.Kind {
	case drainer.Accepted, drainer.Rejected:
		log.V(1).Info("Sent an action", "action", e.Action.Kind, "pod", pod, "result", e.Kind, "dryRun", e.DryRun, "err", e.Err)
		if !e.DryRun && (e.Action.Kind == drain.ActionEvict || e.Action.Kind == drain.ActionDelete) {
			t.evictions.WithLabelValues(string(e.Kind)).Inc()
		}
	case drainer.EvictionStarted:
		log.Info("Eviction started", "action", e.Action.Kind, "pod", pod)
	case drainer.PodGone:
		log.Info("Pod gone", "pod", pod)
	case drainer.ReadSkipped:
		log.Info("Going on without a read", "query", e.Query.String(), "err", e.Err)
		if !e.DryRun {
			t.record(regarding, nil, corev1.EventTypeWarning, "ReadSkipped", "Read"+string(e.Query.Kind), e.Err.Error())
		}
	case drainer.Planned:
		log.V(1).Info("Planned", "outcome", e.Plan.Outcome, "message", e.Plan.Message())
		for _, b := range e.Plan.Blockers {
			log.Info("The drain is held up", "blocker", b.String(), "remedy", b.Remedy)
			t.blockers.WithLabelValues(string(b.Reason)).Inc()
			if !e.DryRun {
				t.record(regarding, nearestCause(b), corev1.EventTypeWarning, string(b.Reason), "Drain", b.String()+". "+b.Remedy)
			}
		}
	default:
		log.Info(string(e.Kind), "err", e.Err)
	}
}

// nearestCause tells a blocker's Event from others of its reason. The recorder
// ignores notes, and would count them all as repeats of the first.
func nearestCause(b drain.Blocker) runtime.Object {
	if len(b.Chain) == 0 {
		return nil
	}
	cause := b.Chain[0].Object
	apiVersion, kind := cause.Kind.GroupVersionKind().ToAPIVersionAndKind()
	return &corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: cause.Namespace, Name: cause.Name, UID: cause.UID}
}

// Reconciler reports the lifecycle policies, and deletions with their drains.
// The Events are on the host's machines, which are of the given kind.
func (t *Telemetry) Reconciler(log logr.Logger, machines schema.GroupVersionKind) func(reconciler.Event) {
	return func(e reconciler.Event) {
		m := e.Machine
		machine := &corev1.ObjectReference{APIVersion: machines.GroupVersion().String(), Kind: machines.Kind, Namespace: m.Namespace, Name: m.Name, UID: m.UID}
		switch e.Kind {
		case reconciler.Draining:
			t.onDrain(log.WithValues("machine", m.String()), machine, e.Drain)
		case reconciler.PhaseEnded:
			log.Info("A phase of the deletion ended", "machine", m.String(), "phase", e.Phase.Phase, "outcome", e.Phase.Outcome)
			t.onPhase(machine, e.Phase)
		default:
			log.Info(string(e.Kind), "node", e.Node, "action", e.Decision.Action, "reason", e.Decision.Reason, "err", e.Err)
		}
	}
}

func (t *Telemetry) onPhase(machine runtime.Object, record lifecycle.PhaseRecord) {
	phase, outcome := string(record.Phase), string(record.Outcome)
	t.phases.WithLabelValues(phase, outcome).Inc()
	switch record.Outcome {
	case lifecycle.OutcomeCompleted:
		t.record(machine, nil, corev1.EventTypeNormal, phase+outcome, phase, "Phase "+phase+" is complete")
	case lifecycle.OutcomeTimedOut:
		t.record(machine, nil, corev1.EventTypeWarning, phase+outcome, phase, "Phase "+phase+" timed out, and the deletion goes on")
	}
}

// Evictor reports the taint evictor. Each eviction is an Event on its pod.
func (t *Telemetry) Evictor(log logr.Logger) func(evictor.Event) {
	return func(e evictor.Event) {
		pod := e.Decision.Pod
		log.Info(string(e.Kind), "node", e.Node, "pod", pod.Namespace+"/"+pod.Name, "err", e.Err)
		t.taints.WithLabelValues(string(e.Kind)).Inc()
		if e.Kind == evictor.Evicted {
			ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
			t.record(ref, nil, corev1.EventTypeNormal, "TaintEviction", "Evict", "It does not tolerate a taint of node "+e.Node+" any longer")
		}
	}
}

func (t *Telemetry) record(regarding, related runtime.Object, kind, reason, action, note string) {
	if t.recorder != nil && regarding != nil {
		// The server refuses a note of over 1,024 bytes.
		t.recorder.Eventf(regarding, related, kind, reason, action, "%s", strings.ToValidUTF8(note[:min(len(note), 1024)], ""))
	}
}
