package evictor_test

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drainkit/drainkit/taints"
	"github.com/drainkit/drainkit/taints/evictor"
)

var t0 = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func noExecute(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute}
}

func forever(key string) corev1.Toleration {
	return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}
}

func seconds(key string, n int64) corev1.Toleration {
	t := forever(key)
	t.TolerationSeconds = &n
	return t
}

func newNode(keys ...string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "n-1"}}
	for _, key := range keys {
		node.Spec.Taints = append(node.Spec.Taints, noExecute(key))
	}
	return node
}

func newPod(name string, tolerations ...corev1.Toleration) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name + "-1")},
		Spec:       corev1.PodSpec{NodeName: "n", Tolerations: tolerations},
	}
}

// frozenListers returns listers that show these objects for ever.
func frozenListers(t *testing.T, node *corev1.Node, pods ...*corev1.Pod) evictor.Listers {
	t.Helper()
	nodeIndex, podIndex := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	if node != nil {
		must(t, nodeIndex.Add(node))
	}
	for _, pod := range pods {
		must(t, podIndex.Add(pod))
	}
	return evictor.Listers{Nodes: corelisters.NewNodeLister(nodeIndex), Pods: corelisters.NewPodLister(podIndex)}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type mapStore map[string]taints.State

func (m mapStore) Load(_ context.Context, node *corev1.Node) (taints.State, error) {
	return m[node.Name], nil
}

func (m mapStore) Save(_ context.Context, node *corev1.Node, s taints.State) error {
	m[node.Name] = s
	return nil
}

// fixture is an evictor for the node "n" on a fake clientset and a fake clock.
type fixture struct {
	t       *testing.T
	cs      *fake.Clientset
	clock   *clocktesting.FakeClock
	config  evictor.Config
	evictor *evictor.Evictor
	events  []string
}

func newFixture(t *testing.T, objects ...runtime.Object) *fixture {
	f := &fixture{t: t, cs: fake.NewClientset(objects...), clock: clocktesting.NewFakeClock(t0)}
	f.config = evictor.Config{
		Client:  evictor.NewClient(f.cs),
		Clock:   f.clock,
		OnEvent: func(e evictor.Event) { f.events = append(f.events, string(e.Kind)+" "+e.Decision.Pod.Name) },
	}
	return f
}

func (f *fixture) restart() { f.evictor = nil }

// step runs a Step after some time, and checks its RequeueAfter and events.
func (f *fixture) step(after, requeue time.Duration, events ...string) error {
	f.t.Helper()
	if f.evictor == nil {
		var err error
		f.evictor, err = evictor.New(f.config)
		must(f.t, err)
	}
	f.clock.Step(after)
	f.events = nil
	f.cs.ClearActions()
	result, err := f.evictor.Step(f.t.Context(), "n")
	if result.RequeueAfter != requeue || !slices.Equal(f.events, events) {
		f.t.Fatalf("Step gave %v, events %q, error %v; want %v, events %q", result.RequeueAfter, f.events, err, requeue, events)
	}
	return err
}

// wantCalls checks the API calls of the last Step.
func (f *fixture) wantCalls(want ...string) {
	f.t.Helper()
	var got []string
	for _, a := range f.cs.Actions() {
		call := a.GetVerb() + " " + a.GetResource().Resource
		if a.GetSubresource() != "" {
			call += "/" + a.GetSubresource()
		}
		got = append(got, call)
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("calls = %q, want %q", got, want)
	}
}

func (f *fixture) node() *corev1.Node {
	f.t.Helper()
	obj, err := f.cs.Tracker().Get(corev1.SchemeGroupVersion.WithResource("nodes"), "", "n")
	must(f.t, err)
	return obj.(*corev1.Node)
}

func (f *fixture) setTaints(keys ...string) {
	f.t.Helper()
	node := f.node()
	node.Spec.Taints = newNode(keys...).Spec.Taints
	must(f.t, f.cs.Tracker().Update(corev1.SchemeGroupVersion.WithResource("nodes"), node, ""))
}

// intercept runs hook before each such call. An error from it fails the call.
func (f *fixture) intercept(verb, resource string, hook func(clienttesting.Action) error) {
	f.cs.PrependReactor(verb, resource, func(a clienttesting.Action) (bool, runtime.Object, error) {
		err := hook(a)
		return err != nil, nil, err
	})
}

// failNext makes the next n such calls fail.
func (f *fixture) failNext(n int, verb, resource string, err error) {
	f.intercept(verb, resource, func(clienttesting.Action) error {
		if n--; n < 0 {
			return nil
		}
		return err
	})
}
