package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machinefake "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/fake"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type bench struct {
	*host
	t       *testing.T
	time    *testingclock.FakeClock
	control *machinefake.Clientset
	target  *fake.Clientset
}

// newBench has one Machine, ns/m.
func newBench(t *testing.T, edit func(*v1alpha1.Machine), objects ...runtime.Object) *bench {
	m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "m", UID: "m-1",
		CreationTimestamp: metav1.NewTime(epoch), Finalizers: []string{machineFinalizer}}}
	edit(m)
	b := &bench{t: t, time: testingclock.NewFakeClock(epoch), control: machinefake.NewSimpleClientset(m), target: fake.NewClientset(objects...)}
	runner, err := reconciler.New(reconciler.Config{Client: reconciler.NewClient(b.target), Clock: b.time})
	must(t, err)
	b.host = &host{machines: b.control.MachineV1alpha1().Machines("ns"), nodes: b.target.CoreV1().Nodes(),
		provider: newMemoryProvider(b.time), runner: runner, clock: b.time}
	return b
}

func (b *bench) machine() *v1alpha1.Machine {
	m, err := b.machines.Get(b.t.Context(), "m", metav1.GetOptions{})
	must(b.t, err)
	return m
}

func (b *bench) sync() error {
	_, err := b.syncMachine(b.t.Context(), b.machine())
	return err
}

func nodeOfMachine(ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "m", UID: "node-1", CreationTimestamp: metav1.NewTime(epoch)},
		Spec:       corev1.NodeSpec{ProviderID: providerID("ns", "m")},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	}
}

func TestCreationStatus(t *testing.T) {
	noNetwork, tainted := nodeOfMachine(corev1.ConditionTrue), nodeOfMachine(corev1.ConditionTrue)
	noNetwork.Status.Conditions = append(noNetwork.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionUnknown})
	tainted.Spec.Taints = []corev1.Taint{{Key: startupTaint, Effect: corev1.TaintEffectNoSchedule}}
	for _, c := range []struct {
		name, class string
		nodes       []runtime.Object
		age         time.Duration
		phase       v1alpha1.MachinePhase
		code        lifecycle.Reason
	}{
		{name: "provider fails", class: soldOutClass, phase: v1alpha1.MachineCrashLoopBackOff, code: lifecycle.ReasonProviderFailed},
		{name: "provider fails for good", class: soldOutClass, age: 20 * time.Minute, phase: v1alpha1.MachineFailed, code: lifecycle.ReasonProviderFailed},
		{name: "no node yet", age: 19 * time.Minute, phase: v1alpha1.MachinePending},
		{name: "no node ever", age: 20 * time.Minute, phase: v1alpha1.MachineFailed, code: lifecycle.ReasonRegistrationTimeout},
		{name: "never Ready", nodes: []runtime.Object{nodeOfMachine(corev1.ConditionFalse)}, age: 20 * time.Minute, phase: v1alpha1.MachineFailed, code: lifecycle.ReasonReadyTimeout},
		{name: "no network", nodes: []runtime.Object{noNetwork}, phase: v1alpha1.MachinePending},
		{name: "critical components not ready", nodes: []runtime.Object{tainted}, phase: v1alpha1.MachinePending},
		{name: "Ready", nodes: []runtime.Object{nodeOfMachine(corev1.ConditionTrue)}, phase: v1alpha1.MachineRunning},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newBench(t, func(m *v1alpha1.Machine) { m.Spec.Class.Name = c.class }, c.nodes...)
			must(t, b.sync())
			b.time.Step(c.age)
			must(t, b.sync())
			if s := b.machine().Status; s.CurrentStatus.Phase != c.phase || s.LastOperation.ErrorCode != string(c.code) {
				t.Errorf("got %+v, want phase %s and code %q", s, c.phase, c.code)
			}
		})
	}
}

func TestAnUnreadableNodeDoesNotFailACreation(t *testing.T) {
	b := newBench(t, func(*v1alpha1.Machine) {})
	must(t, b.sync())
	down := errors.New("connection refused")
	b.target.PrependReactor("get", "nodes", func(k8stesting.Action) (bool, runtime.Object, error) { return true, nil, down })
	b.time.Step(time.Hour)
	if err := b.sync(); !errors.Is(err, down) || b.machine().Status.CurrentStatus.Phase != v1alpha1.MachinePending {
		t.Errorf("error %v, status %+v", err, b.machine().Status)
	}
}

func TestAPassThatLearnsNothingWritesNothing(t *testing.T) {
	b := newBench(t, func(*v1alpha1.Machine) {})
	must(t, b.sync())
	b.time.Step(time.Minute)
	b.control.ClearActions()
	must(t, b.sync())
	if slices.ContainsFunc(b.control.Actions(), func(a k8stesting.Action) bool { return a.GetVerb() != "get" }) {
		t.Errorf("calls: %v", b.control.Actions())
	}
}

func deleting(phase v1alpha1.MachinePhase) func(*v1alpha1.Machine) {
	return func(m *v1alpha1.Machine) {
		m.DeletionTimestamp, m.Labels, m.Status.CurrentStatus.Phase = &metav1.Time{Time: epoch}, map[string]string{v1alpha1.NodeLabelKey: "m"}, phase
	}
}

func TestTheNodeLearnsWhyItIsTerminating(t *testing.T) {
	for phase, want := range map[v1alpha1.MachinePhase]string{v1alpha1.MachineRunning: "ScaleDown", v1alpha1.MachineFailed: "Unhealthy"} {
		b := newBench(t, deleting(phase), nodeOfMachine(corev1.ConditionTrue))
		must(t, b.sync())
		must(t, b.markTerminating(t.Context(), b.machine()))
		node, err := b.nodes.Get(t.Context(), "m", metav1.GetOptions{})
		must(t, err)
		if c := node.Status.Conditions; len(c) != 2 || c[1].Type != "Terminating" || c[1].Reason != want {
			t.Errorf("%s: %+v", phase, c)
		}
	}
}

func TestADeletionOutlastsAnUnreachableCluster(t *testing.T) {
	b := newBench(t, deleting(v1alpha1.MachineRunning))
	b.target.PrependReactor("*", "*", func(k8stesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("no route") })
	for len(b.machine().Finalizers) > 0 && b.time.Since(epoch) < 3*time.Hour {
		if b.sync() == nil {
			t.Fatal("no error")
		}
		b.time.Step(time.Minute)
	}
	if took := b.time.Since(epoch); took < 2*time.Hour || len(b.machine().Finalizers) > 0 {
		t.Errorf("after %v: %+v", took, b.machine())
	}
}

func TestStateFromALaterReleaseIsKept(t *testing.T) {
	const state = `{"version":99}`
	b := newBench(t, func(m *v1alpha1.Machine) {
		m.DeletionTimestamp, m.Annotations = &metav1.Time{Time: epoch}, map[string]string{lifecycle.DeletionAnnotation: state}
	})
	if err := b.sync(); !errors.Is(err, lifecycle.ErrVersion) {
		t.Fatalf("got %v", err)
	}
	m := b.machine()
	if m.Annotations[lifecycle.DeletionAnnotation] != state || len(m.Finalizers) != 1 || !strings.Contains(m.Status.LastOperation.Description, "version") {
		t.Errorf("got %+v", m)
	}
}

func TestTheProviderSpeaksOnlyOfItsOwnInstances(t *testing.T) {
	b := newBench(t, func(m *v1alpha1.Machine) { m.Spec.ProviderID = "aws:///eu-west-1a/i-1" })
	if gone, err := b.provider.delete(b.machine()); gone || err == nil {
		t.Errorf("gone %v, error %v", gone, err)
	}
	if state := b.provider.state("aws:///eu-west-1a/i-1"); state != lifecycle.InstanceUnknown {
		t.Errorf("state %q", state)
	}
}
