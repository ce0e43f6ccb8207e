package lifecycle_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/lifecycle"
)

func TestCreationStatus(t *testing.T) {
	type facts = lifecycle.CreationFacts
	policy := lifecycle.CreationPolicy{InstanceTimeout: 2 * time.Hour, RegistrationTimeout: 20 * time.Minute,
		Gates: &lifecycle.StartupGates{Conditions: []corev1.NodeConditionType{"KernelDeadlock"}, Taints: []string{"starting"}}}
	with := func(kind corev1.NodeConditionType, status corev1.ConditionStatus) *corev1.Node {
		return newNode("a", aged(time.Minute), func(n *corev1.Node) {
			n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: kind, Status: status})
		})
	}
	lately, longAgo := noon.Add(-15*time.Minute), noon.Add(-3*time.Hour)
	since := func(created time.Time) lifecycle.Machine {
		m := machineOf("a")
		m.Created = created
		return m
	}
	messages := map[string]lifecycle.Reason{}
	for _, tc := range []struct {
		name     string
		facts    facts
		phase    lifecycle.CreationPhase
		reason   lifecycle.Reason
		timedOut bool
	}{
		{"nothing known", facts{}, lifecycle.CreationWaitingForInstance, lifecycle.ReasonInProgress, false},
		{"quota", facts{Machine: since(lately), ProviderError: "quota exceeded"}, lifecycle.CreationWaitingForInstance, lifecycle.ReasonProviderFailed, false},
		{"quota for long", facts{Machine: since(longAgo), ProviderError: "quota exceeded"}, lifecycle.CreationWaitingForInstance, lifecycle.ReasonProviderFailed, true},
		{"silent provider", facts{Machine: since(longAgo)}, lifecycle.CreationWaitingForInstance, lifecycle.ReasonInstanceTimeout, true},
		{"created at last", facts{Machine: since(longAgo), InstanceCreated: lately, ProviderError: "old", NodeRead: true}, lifecycle.CreationWaitingForRegistration, lifecycle.ReasonInProgress, false},
		{"not listed yet", facts{InstanceCreated: lately, Instance: gone, NodeRead: true}, lifecycle.CreationWaitingForRegistration, lifecycle.ReasonInProgress, false},
		{"never registered", facts{InstanceCreated: longAgo, NodeRead: true}, lifecycle.CreationWaitingForRegistration, lifecycle.ReasonRegistrationTimeout, true},
		{"cache miss", facts{InstanceCreated: longAgo}, lifecycle.CreationWaitingForRegistration, lifecycle.ReasonUnconfirmed, false},
		{"reclaimed", facts{InstanceCreated: longAgo, Instance: gone, NodeRead: true}, lifecycle.CreationWaitingForRegistration, lifecycle.ReasonInstanceGone, true},
		{"lingering namesake", facts{Machine: since(lately), InstanceCreated: lately, Node: newNode("a", func(n *corev1.Node) { n.Spec.ProviderID = "" })}, lifecycle.CreationWaitingForRegistration, lifecycle.ReasonNameCollision, false},
		{"registered", facts{Node: newNode("a", down, aged(time.Minute))}, lifecycle.CreationWaitingForReady, lifecycle.ReasonInProgress, false},
		{"never Ready", facts{Node: newNode("a", down, aged(10*time.Minute))}, lifecycle.CreationWaitingForReady, lifecycle.ReasonReadyTimeout, true},
		{"no network", facts{Node: with("NetworkUnavailable", "True")}, lifecycle.CreationWaitingForReady, lifecycle.ReasonInProgress, false},
		{"network", facts{Node: with("NetworkUnavailable", "False")}, lifecycle.CreationRunning, lifecycle.ReasonReady, false},
		{"gating condition", facts{Node: with("KernelDeadlock", "Unknown")}, lifecycle.CreationWaitingForReady, lifecycle.ReasonInProgress, false},
		{"start-up taint", facts{Node: newNode("a", func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "starting"}} })}, lifecycle.CreationWaitingForReady, lifecycle.ReasonReadyTimeout, true},
		{"ID with a zone", facts{InstanceCreated: longAgo, NodeRead: true, Node: newNode("a", func(n *corev1.Node) { n.Spec.ProviderID = "vm:///zone/a" })}, lifecycle.CreationRunning, lifecycle.ReasonReady, false},
		{"ID of another form", facts{InstanceCreated: longAgo, NodeRead: true, Node: newNode("a", func(n *corev1.Node) { n.Spec.ProviderID = "metal://7" })}, lifecycle.CreationWaitingForRegistration, lifecycle.ReasonNameCollision, false},
		{"Ready", facts{Machine: since(longAgo), Node: newNode("a")}, lifecycle.CreationRunning, lifecycle.ReasonReady, false},
	} {
		tc.facts.Machine = since(tc.facts.Machine.Created)
		got := policy.Status(tc.facts, noon)
		if got.Phase != tc.phase || got.Reason != tc.reason || got.TimedOut != tc.timedOut {
			t.Errorf("%s: %+v", tc.name, got)
		}
		if other, seen := messages[got.Message]; seen && other != got.Reason {
			t.Errorf("%s: %s has the same message", tc.name, other)
		}
		messages[got.Message] = got.Reason
	}
}
