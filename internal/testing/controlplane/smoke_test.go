//go:build controlplane

package controlplane_test

import (
	"flag"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

var plane *cp.Plane

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(cp.Main(m, &plane, cp.Options{}))
}

func evict(t *testing.T, f *cp.Fixture, pod string) error {
	return f.Client.PolicyV1().Evictions(f.Namespace).Evict(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: pod}})
}

func mustEvict(t *testing.T, f *cp.Fixture, pod string) {
	t.Helper()
	if err := evict(t, f, pod); err != nil {
		t.Fatal(err)
	}
}

func TestEvictionHonoursBudgetAndStopDelay(t *testing.T) {
	t.Parallel()
	f := plane.Fixture(t)
	a := f.Node("a", cp.NodeOptions{StopDelay: time.Second})
	f.Deployment("web", 2)
	pods := f.WaitReady("web", 2)
	f.Budget("web", "web", cp.MaxUnavailable("1"))
	a.Update(func(n *corev1.Node) { n.Spec.Unschedulable = true })

	start := time.Now()
	mustEvict(t, f, pods[0].Name)
	if err := evict(t, f, pods[1].Name); !apierrors.IsTooManyRequests(err) {
		t.Errorf("second eviction: got %v, want 429", err)
	}
	f.Eventually("the pod is gone", func() bool { return f.GetPod(pods[0].Name) == nil })
	if took := time.Since(start); took < time.Second {
		t.Errorf("the pod went after %v, before its stop delay", took)
	}
	f.Node("b", cp.NodeOptions{})
	f.WaitReady("web", 2)
}

func TestUsersAreLimitedAndCounted(t *testing.T) {
	t.Parallel()
	f := plane.Fixture(t)
	u := f.User("reader", rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}})
	if _, err := u.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}); err != nil {
		t.Error(err)
	}
	if _, err := u.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("list nodes: got %v, want 403", err)
	}
	if got := u.Requests(); len(got) != 2 || u.Count("list", "pods") != 1 {
		t.Errorf("requests: %+v", got)
	}
}

func TestAnnotationsSteerPods(t *testing.T) {
	t.Parallel()
	f := plane.Fixture(t)
	f.Node("a", cp.NodeOptions{})
	f.Job("job", cp.Annotate(cp.CompleteAfter, "200ms"))
	f.ReplicaSet("sick", 1, cp.Annotate(cp.NeverReady, "true"))
	f.Pod("slow", cp.Annotate(cp.StopDelay, "1h"))
	f.WaitPhase("job", 1, corev1.PodSucceeded)
	if sick := f.WaitPhase("sick", 1, corev1.PodRunning)[0]; sick.Status.ContainerStatuses[0].Ready {
		t.Error("a never-ready pod is ready")
	}
	f.WaitReady("slow", 1)
	mustEvict(t, f, "slow")
	f.Consistently("the slow pod stays", time.Second, func() bool { return f.GetPod("slow") != nil })
}

func TestDiskPressureAndDeath(t *testing.T) {
	t.Parallel()
	f := plane.Fixture(t)
	a := f.Node("a", cp.NodeOptions{})
	f.Pod("old")
	f.WaitReady("old", 1)
	a.SetDiskPressure(true)
	f.Pod("new", cp.OnNode(a))
	f.WaitPhase("new", 1, corev1.PodFailed)

	a.Kill(time.Now().Add(-time.Hour))
	mustEvict(t, f, "old")
	f.Consistently("a dead node ends no pod", time.Second, func() bool { return f.GetPod("old") != nil })
	a.Revive()
	f.Eventually("the pod is gone", func() bool { return f.GetPod("old") == nil })
}

func TestOnAnOldKubeletAVolumeNeedsItsPluginAndThenDetaches(t *testing.T) {
	t.Parallel()
	f := plane.Fixture(t)
	a := f.Node("a", cp.NodeOptions{KubeletVersion: cp.OldKubelet})
	driver := f.Driver("disk", cp.DriverOptions{NeedsPlugin: true, AttachDelay: 200 * time.Millisecond})
	f.Claim("data", driver)
	f.Pod("plugin", cp.PluginFor(driver))
	f.StatefulSet("db", 1, cp.Mount("data"))
	f.WaitReady("db", 1)
	if s := a.Get().Status; len(s.VolumesInUse) != 1 || len(s.VolumesAttached) != 1 {
		t.Fatalf("in use %v, attached %v", s.VolumesInUse, s.VolumesAttached)
	}

	a.Update(func(n *corev1.Node) { n.Spec.Unschedulable = true })
	a.SetDetachError("disk is busy")
	mustEvict(t, f, "plugin")
	mustEvict(t, f, "db-0")
	stuck := func() bool {
		s := f.GetPod("db-0").Status
		return s.Phase == corev1.PodRunning && s.ContainerStatuses[0].State.Terminated != nil
	}
	f.Eventually("the containers have stopped", stuck)
	f.Consistently("the pod waits for a plugin", time.Second, stuck)

	f.DaemonSet("plugins", cp.PluginFor(driver))
	f.Eventually("the detach fails", func() bool { return a.Attachments()[0].Status.DetachError != nil })
	a.SetDetachError("")
	b := f.Node("b", cp.NodeOptions{})
	if node := f.WaitReady("db", 1)[0].Spec.NodeName; node != b.Name {
		t.Errorf("db is on %s", node)
	}
	if s := a.Get().Status; len(s.VolumesInUse)+len(s.VolumesAttached)+len(a.Attachments()) != 0 {
		t.Errorf("left on the old node: in use %v, attached %v", s.VolumesInUse, s.VolumesAttached)
	}
}
