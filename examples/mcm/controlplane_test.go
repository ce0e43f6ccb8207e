//go:build controlplane

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
	"github.com/drainkit/drainkit/lifecycle"
)

var plane *cp.Plane

func TestMain(m *testing.M) { os.Exit(cp.Main(m, &plane, cp.Options{})) }

// scene is a running controller with one worker and the published permissions.
// Tests take turns, as a controller takes every node with its finalizer for its own.
type scene struct {
	*cp.Fixture
	t        *testing.T
	machines machineclient.MachineInterface
	user     *cp.User
	provider *memoryProvider
	stop     func()
}

func newScene(t *testing.T) *scene {
	s := &scene{Fixture: plane.Fixture(t), t: t, provider: newMemoryProvider(clock.RealClock{})}
	s.machines = versioned.NewForConfigOrDie(plane.Config).MachineV1alpha1().Machines(s.Namespace)
	s.installCRD()
	s.user = s.User("mcm", s.Rules("rbac.yaml", "drainkit-mcm-control", "drainkit-mcm-target")...)
	s.start()
	t.Cleanup(func() {
		s.stop()
		for _, r := range s.user.Requests() {
			if r.Code == 403 {
				t.Errorf("rbac.yaml does not allow %s %s", r.Verb, r.URI)
			}
		}
		ctx := context.Background()
		nodes, err := s.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		must(t, err)
		for _, n := range nodes.Items {
			_, err := s.Client.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, []byte(noFinalizers), metav1.PatchOptions{})
			must(t, err)
		}
	})
	return s
}

const noFinalizers = `{"metadata":{"finalizers":null}}`

func (s *scene) installCRD() {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/gardener/machine-controller-manager").Output()
	must(s.t, err)
	crd, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "kubernetes/crds/machine.sapcloud.io_machines.yaml"))
	must(s.t, err)
	err = s.Client.Discovery().RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SetHeader("Content-Type", "application/yaml").Body(crd).Do(s.t.Context()).Error()
	if !apierrors.IsAlreadyExists(err) {
		must(s.t, err)
	}
	s.Eventually("Machines are served", func() bool {
		_, err := s.machines.List(s.t.Context(), metav1.ListOptions{})
		return err == nil
	})
}

func (s *scene) start() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, options{control: versioned.NewForConfigOrDie(s.user.Config), target: s.user.Client,
			namespace: s.Namespace, workers: 1, provider: s.provider})
		close(done)
	}()
	s.stop = func() { cancel(); must(s.t, <-done) }
}

func (s *scene) create(name string, spec v1alpha1.MachineSpec) {
	_, err := s.machines.Create(s.t.Context(), &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	must(s.t, err)
}

// running makes a Machine and registers its node, which has the same name.
func (s *scene) running(name string) *cp.Node {
	full := s.Namespace + "-" + name
	s.create(full, v1alpha1.MachineSpec{})
	s.await(full, v1alpha1.MachinePending)
	node := s.Node(name, cp.NodeOptions{ProviderID: providerID(s.Namespace, full)})
	s.await(full, v1alpha1.MachineRunning)
	s.Eventually("the node has the finalizer", func() bool { return slices.Contains(node.Get().Finalizers, nodeFinalizer) })
	return node
}

func (s *scene) get(name string) *v1alpha1.Machine {
	m, err := s.machines.Get(s.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(s.t, err)
	return m
}

func (s *scene) await(name string, phase v1alpha1.MachinePhase) (op v1alpha1.LastOperation) {
	s.t.Helper()
	s.Eventually(name+" is "+string(phase), func() bool {
		status := s.get(name).Status
		op = status.LastOperation
		return status.CurrentStatus.Phase == phase
	})
	return op
}

func (s *scene) patch(name, patch string) {
	_, err := s.machines.Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(s.t, err)
}

func (s *scene) delete(name string) {
	must(s.t, s.machines.Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

func (s *scene) awaitGone(node *cp.Node) {
	s.t.Helper()
	s.Eventually("Machine and node "+node.Name+" are gone", func() bool { return s.get(node.Name) == nil && node.Get() == nil })
}

func TestVolumePodsLeaveInTurnWithoutHoldingTheOnlyWorker(t *testing.T) {
	s := newScene(t)
	a := s.running("a")
	driver := s.Driver("disk", cp.DriverOptions{AttachDelay: 500 * time.Millisecond})
	apps := []string{"db0", "db1", "db2"}
	for _, app := range apps {
		s.Claim(app, driver)
		s.StatefulSet(app, 1, cp.Mount(app))
	}
	for _, app := range apps {
		s.WaitReady(app, 1)
	}
	spare := s.Node("spare", cp.NodeOptions{})
	a.SetDetachError("the disk is busy")
	s.delete(a.Name)
	s.Eventually("the first pod has left", func() bool { return len(s.PodsOn(a)) == 2 })

	// The drain now waits for a detach, and another Machine lives its whole life.
	other := s.running("other")
	s.delete(other.Name)
	s.awaitGone(other)
	if pods, sent := len(s.PodsOn(a)), s.user.Count("create", "pods/eviction"); pods != 2 || sent != 1 {
		t.Fatalf("with the first volume still attached, %d pods remain after %d evictions", pods, sent)
	}
	if op := s.await(a.Name, v1alpha1.MachineTerminating); !strings.Contains(op.Description, "draining node "+a.Name) {
		t.Errorf("last operation: %+v", op)
	}

	a.SetDetachError("")
	s.Eventually("the Machine is gone", func() bool {
		// Read in this order, a pod that moves in between cannot look early.
		evicted, moved := s.user.Count("create", "pods/eviction"), 0
		for _, attachment := range spare.Attachments() {
			if attachment.Status.Attached {
				moved++
			}
		}
		if evicted > moved+1 {
			t.Fatalf("%d pods were evicted with %d volumes attached elsewhere", evicted, moved)
		}
		return s.get(a.Name) == nil
	})
	for _, app := range apps {
		if pod := s.WaitReady(app, 1)[0]; pod.Spec.NodeName != spare.Name {
			t.Errorf("%s is on %s", pod.Name, pod.Spec.NodeName)
		}
	}
	if state := s.provider.state(providerID(s.Namespace, a.Name)); a.Get() != nil || state != lifecycle.InstanceGone {
		t.Errorf("node %v, instance %q", a.Get(), state)
	}
}

func TestTheNodeOfAForceDeletedMachineGoes(t *testing.T) {
	for _, when := range []string{"running", "down"} {
		t.Run("controller "+when, func(t *testing.T) {
			s := newScene(t)
			a, kept, stranger := s.running("a"), s.running("kept"), s.Node("stranger", cp.NodeOptions{})
			// The budget keeps an ordinary deletion from being what removes the node.
			s.Deployment("web", 1, cp.OnlyOn(a))
			s.WaitReady("web", 1)
			s.Budget("web", "web", cp.MinAvailable("1"))
			s.delete(a.Name)
			s.await(a.Name, v1alpha1.MachineTerminating)
			if when == "down" {
				s.stop()
			}
			s.patch(a.Name, noFinalizers)
			if when == "down" {
				s.start()
			}
			s.awaitGone(a)
			for _, n := range []*cp.Node{kept, stranger} {
				if node := n.Get(); node == nil || node.DeletionTimestamp != nil {
					t.Errorf("node %s was deleted", n.Name)
				}
			}
		})
	}
}

func TestTheForceDeletionLabelOverridesABudget(t *testing.T) {
	s := newScene(t)
	a := s.running("a")
	s.Deployment("web", 1)
	s.WaitReady("web", 1)
	s.Budget("closed", "web", cp.MinAvailable("1"))
	s.delete(a.Name)
	s.Eventually("the status names the budget", func() bool { return strings.Contains(s.get(a.Name).Status.LastOperation.Description, "closed") })
	s.patch(a.Name, `{"metadata":{"labels":{"force-deletion":"True"}}}`)
	s.awaitGone(a)
	if pods := s.PodsOn(a); len(pods) > 0 {
		t.Errorf("%d pods remain", len(pods))
	}
}

func TestDeletingANodeDeletesItsMachine(t *testing.T) {
	s := newScene(t)
	a := s.running("a")
	must(t, s.Client.CoreV1().Nodes().Delete(t.Context(), a.Name, metav1.DeleteOptions{}))
	s.awaitGone(a)
}

func TestCreationStatusTellsTheProviderFromTheNode(t *testing.T) {
	s := newScene(t)
	brief := &v1alpha1.MachineConfiguration{MachineCreationTimeout: &metav1.Duration{Duration: 3 * time.Second}}
	s.create("retrying", v1alpha1.MachineSpec{Class: v1alpha1.ClassSpec{Name: soldOutClass}})
	s.create("refused", v1alpha1.MachineSpec{Class: v1alpha1.ClassSpec{Name: soldOutClass}, MachineConfiguration: brief})
	s.create("silent", v1alpha1.MachineSpec{MachineConfiguration: brief})
	s.create("waiting", v1alpha1.MachineSpec{})
	for _, want := range []struct {
		name  string
		phase v1alpha1.MachinePhase
		code  lifecycle.Reason
		text  string
	}{
		{"retrying", v1alpha1.MachineCrashLoopBackOff, lifecycle.ReasonProviderFailed, "no capacity"},
		{"refused", v1alpha1.MachineFailed, lifecycle.ReasonProviderFailed, "no capacity"},
		{"silent", v1alpha1.MachineFailed, lifecycle.ReasonRegistrationTimeout, "no node registered"},
		{"waiting", v1alpha1.MachinePending, "", "waiting for its node to register"},
	} {
		if op := s.await(want.name, want.phase); op.ErrorCode != string(want.code) || !strings.Contains(op.Description, want.text) {
			t.Errorf("%s: %+v", want.name, op)
		}
	}
}

func TestAnotherProvidersMachineIsLeftAlone(t *testing.T) {
	s := newScene(t)
	s.create("foreign", v1alpha1.MachineSpec{ProviderID: "aws:///eu-west-1a/i-1"})
	s.running("a") // The only worker has passed the first Machine by now.
	if m := s.get("foreign"); len(m.Finalizers) > 0 || m.Status.CurrentStatus.Phase != "" {
		t.Errorf("got %+v", m)
	}
}

func TestOneReplicaServesAtATime(t *testing.T) {
	f := plane.Fixture(t)
	leases := f.User("mcm", f.Rules("rbac.yaml", "drainkit-mcm-control")...).Client.CoordinationV1()
	var serving, terms atomic.Int32
	start := func() (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() {
			done <- lead(ctx, leases, f.Namespace, func(ctx context.Context) error {
				serving.Add(1)
				terms.Add(1)
				<-ctx.Done()
				serving.Add(-1)
				return nil
			})
		}()
		return func() { cancel(); must(t, <-done) }
	}
	stopFirst := start()
	f.Eventually("the first leads", func() bool { return terms.Load() == 1 })
	defer start()()
	f.Consistently("the second waits", time.Second, func() bool { return terms.Load() == 1 })
	stopFirst()
	f.Eventually("the second takes over", func() bool { return terms.Load() == 2 && serving.Load() == 1 })
}
