package controlplane

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// FixtureLabel is on each node of a fixture, with the fixture's namespace as its value.
const FixtureLabel = prefix + "/fixture"

const pollInterval = 100 * time.Millisecond

// Fixture is one test's share of a plane. Its methods fail the test on any
// error, so call them from the test's goroutine.
type Fixture struct {
	Namespace string
	Client    kubernetes.Interface // an administrator's
	Timeout   time.Duration        // of each wait; a minute at first

	t       testing.TB
	plane   *Plane
	nodes   []*Node
	drivers []string
}

// Fixture makes a namespace. Its workloads, pods, budgets and nodes go when the test ends.
func (p *Plane) Fixture(t testing.TB) *Fixture {
	t.Helper()
	f := &Fixture{Namespace: fmt.Sprint("t", p.fixtures.Add(1)), Client: p.Client, Timeout: time.Minute, t: t, plane: p}
	create(f, f.Client.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}})
	t.Cleanup(f.cleanUp)
	return f
}

// Eventually polls until done, or fails the test and shows the fixture's pods.
func (f *Fixture) Eventually(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(f.Timeout); !done(); time.Sleep(pollInterval) {
		f.must(f.plane.procs.crashed())
		if time.Now().After(deadline) {
			f.t.Fatalf("waited %v until %s; pods:%s", f.Timeout, what, f.describePods())
		}
	}
}

// Consistently fails the test unless holds stays true for d.
func (f *Fixture) Consistently(what string, d time.Duration, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(d); holds(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			return
		}
	}
	f.t.Fatalf("no longer true that %s; pods:%s", what, f.describePods())
}

// GetPod reads a pod of the fixture, and returns nil if there is none.
func (f *Fixture) GetPod(name string) *corev1.Pod {
	f.t.Helper()
	pod, err := f.Client.CoreV1().Pods(f.Namespace).Get(f.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	f.must(err)
	return pod
}

// Pods lists the pods of the named workload or bare pod.
func (f *Fixture) Pods(app string) []corev1.Pod {
	f.t.Helper()
	return f.listPods(metav1.ListOptions{LabelSelector: appLabel + "=" + app})
}

// PodsOn lists the fixture's pods on a node.
func (f *Fixture) PodsOn(n *Node) []corev1.Pod {
	f.t.Helper()
	return f.listPods(metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
}

// WaitReady waits for exactly n Ready pods of app that are not terminating, and returns them.
func (f *Fixture) WaitReady(app string, n int) []corev1.Pod {
	f.t.Helper()
	return f.waitPods(app, n, "Ready", isReady)
}

// WaitPhase is like WaitReady, for pods in a phase.
func (f *Fixture) WaitPhase(app string, n int, phase corev1.PodPhase) []corev1.Pod {
	f.t.Helper()
	return f.waitPods(app, n, string(phase), func(p *corev1.Pod) bool { return p.Status.Phase == phase })
}

func (f *Fixture) waitPods(app string, n int, state string, match func(*corev1.Pod) bool) (pods []corev1.Pod) {
	f.t.Helper()
	f.Eventually(fmt.Sprintf("%d pods of %s are %s", n, app, state), func() bool {
		pods = slices.DeleteFunc(f.Pods(app), func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || !match(&p) })
		return len(pods) == n
	})
	return pods
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (f *Fixture) listPods(opts metav1.ListOptions) []corev1.Pod {
	f.t.Helper()
	list, err := f.Client.CoreV1().Pods(f.Namespace).List(f.t.Context(), opts)
	f.must(err)
	return list.Items
}

func (f *Fixture) describePods() string {
	var b strings.Builder
	for _, p := range f.listPods(metav1.ListOptions{Limit: 30}) {
		fmt.Fprintf(&b, "\n  %s node=%q phase=%s ready=%t terminating=%t", p.Name, p.Spec.NodeName, p.Status.Phase, isReady(&p), p.DeletionTimestamp != nil)
		for _, c := range p.Status.ContainerStatuses {
			if w := c.State.Waiting; w != nil {
				fmt.Fprintf(&b, " %s: %s %s", c.Name, w.Reason, w.Message)
			}
		}
		for _, c := range p.Status.Conditions {
			if c.Message != "" {
				fmt.Fprintf(&b, " %s: %s", c.Type, c.Message)
			}
		}
	}
	return b.String()
}

// cleanUp keeps a finished test from loading the plane or showing up in cluster-wide
// reads. Errors are ignored: the test may have deleted things, or broken deletion on purpose.
func (f *Fixture) cleanUp() {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	apps, core, ns := f.Client.AppsV1(), f.Client.CoreV1(), f.Namespace
	now := metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0), PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}
	for _, kind := range []interface {
		DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error
	}{
		f.Client.PolicyV1().PodDisruptionBudgets(ns), apps.Deployments(ns), apps.ReplicaSets(ns),
		apps.StatefulSets(ns), apps.DaemonSets(ns), f.Client.BatchV1().Jobs(ns), core.Pods(ns),
	} {
		_ = kind.DeleteCollection(ctx, now, metav1.ListOptions{})
	}
	s := f.plane.standIn
	for _, n := range f.nodes {
		s.mu.Lock()
		delete(s.kubelets, n.Name)
		s.mu.Unlock()
		f.plane.procs.signal(n.Name, os.Kill)
		_, _ = core.Nodes().Patch(ctx, n.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		_ = core.Nodes().Delete(ctx, n.Name, now)
	}
}

func (f *Fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

func create[T any](f *Fixture, api creator[T], obj T) T {
	f.t.Helper()
	created, err := api.Create(f.t.Context(), obj, metav1.CreateOptions{})
	f.must(err)
	return created
}
