// Package nodesim is a model of machines, instances and nodes in virtual time. It
// drives the real lifecycle reconciler, and judges each write by its own state:
// it knows which instance is under which node, and never matches one to the other.
package nodesim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

// The model's rules. They are spelled out here so that a changed default is noticed.
const (
	ours, theirs   = "drainkit.io/node", "example.com/theirs"
	keep           = "drainkit.io/keep"
	shutdown       = "node.cloudprovider.kubernetes.io/shutdown"
	controlPlane   = "node-role.kubernetes.io/control-plane"
	minAge         = 10 * time.Minute
	minNotReady    = 5 * time.Minute
	maxDeletions   = 2
	deletionWindow = time.Hour
	// listingLag is how long the provider may call a new instance gone.
	listingLag = 9 * time.Minute
	// anchor is a node that is always Ready.
	anchor = "anchor"
)

type instance struct {
	id, nodeName string
	state        lifecycle.InstanceState
	listedAt     time.Time
	// cutOff is a running instance whose kubelet cannot report.
	cutOff, registered bool
	machine            *machine
}

type machine struct {
	lifecycle.Machine
	instance *instance
	exists   bool
	policy   lifecycle.DeletionPolicy
	// state is what the host has stored of the deletion.
	state                  string
	preDrain, preTerminate []string
	deleteCalled           bool
}

type node struct {
	*corev1.Node
	instance *instance
	pods     []*corev1.Pod
	// wasOurs and wasDown stay set.
	wasOurs, wasDown bool
}

func (n *node) ready() bool     { return n.Status.Conditions[0].Status == corev1.ConditionTrue }
func (n *node) deleted() bool   { return n.DeletionTimestamp != nil }
func (n *node) held() bool      { return slices.Contains(n.Finalizers, ours) }
func (n *node) kept() bool      { return n.Annotations[keep] != "" }
func (n *node) protected() bool { return n.kept() || n.Labels[controlPlane] != "" }
func (n *node) gone() bool      { return n.instance.state == lifecycle.InstanceGone }
func (n *node) orphan() bool    { return n.instance.machine != nil && !n.instance.machine.exists }

// view is a past state, as a cache may show it.
type view struct {
	nodes    []*corev1.Node
	machines []lifecycle.Machine
}

type world struct {
	rng    *rand.Rand
	clock  *clocktesting.FakeClock
	stats  *Stats
	config reconciler.Config
	runner *reconciler.Reconciler

	serial    int
	instances []*instance
	machines  []*machine
	nodes     []*node
	history   []byte
	past      []view

	// faulty turns on errors, crashes, stale caches and events between calls.
	faulty, wrongRegion, strict bool
	// crashIn, if positive, counts down the writes to a crash.
	crashIn int
	call    call

	deadDeletions []time.Time
	log           []string
	violation     error
}

func (w *world) chance(percent int) bool { return w.rng.IntN(100) < percent }

func (w *world) next(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *world) logf(format string, args ...any) {
	w.log = append(w.log, w.clock.Now().Format("15:04:05 ")+fmt.Sprintf(format, args...))
}

func (w *world) node(name string) *node {
	if i := slices.IndexFunc(w.nodes, func(n *node) bool { return n.Name == name }); i >= 0 {
		return w.nodes[i]
	}
	return nil
}

// edit gives the node a new version, and removes it once nothing holds it.
func (w *world) edit(n *node, change func(*corev1.Node)) {
	n.Node = n.DeepCopy()
	change(n.Node)
	n.ResourceVersion = w.next("")
	n.wasOurs, n.wasDown = n.wasOurs || n.held(), n.wasDown || !n.ready()
	if n.deleted() && len(n.Finalizers) == 0 {
		w.nodes = slices.DeleteFunc(w.nodes, func(other *node) bool { return other == n })
	}
}

func (w *world) delete(n *node) {
	w.edit(n, func(obj *corev1.Node) { obj.DeletionTimestamp = &metav1.Time{Time: w.clock.Now()} })
}

func (w *world) current() (v view) {
	for _, n := range w.nodes {
		v.nodes = append(v.nodes, n.Node)
	}
	for _, m := range w.machines {
		if m.exists {
			v.machines = append(v.machines, m.Machine)
		}
	}
	return v
}

// launch starts an instance. Its machine learns the providerID only when it registers.
func (w *world) launch(name string, managed bool) *instance {
	in := &instance{id: w.next("sim://"), nodeName: name, state: lifecycle.InstanceRunning}
	w.instances = append(w.instances, in)
	if managed {
		id := w.next("m")
		in.machine = &machine{instance: in, exists: true,
			Machine: lifecycle.Machine{Name: id, UID: types.UID(id), NodeName: name, Created: w.clock.Now()}}
		w.machines = append(w.machines, in.machine)
	}
	w.logf("launch %s as %s, managed: %v", in.id, name, managed)
	return in
}

func (w *world) register(in *instance) {
	now := metav1.NewTime(w.clock.Now())
	n := &node{instance: in, Node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: in.nodeName, UID: types.UID(w.next("u")), CreationTimestamp: now, ResourceVersion: w.next("")},
		Spec:       corev1.NodeSpec{ProviderID: in.id},
		Status: corev1.NodeStatus{
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: now}},
			VolumesAttached: []corev1.AttachedVolume{{Name: "kubernetes.io/csi/sim^disk"}},
		},
	}}
	for range 2 {
		id, controller := w.next("pod"), true
		n.pods = append(n.pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: id, UID: types.UID(id),
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: &controller}}},
			Spec: corev1.PodSpec{NodeName: n.Name}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
		})
	}
	in.registered = true
	if in.machine != nil {
		in.machine.ProviderID = in.id
	}
	w.nodes = append(w.nodes, n)
	w.logf("%s registers as %s", in.id, n.Name)
}

// advance lets time pass, and kubelets and the node controller do their work.
func (w *world) advance(d time.Duration) {
	for _, in := range w.instances {
		if !in.registered && in.state == lifecycle.InstanceRunning && w.node(in.nodeName) == nil {
			w.register(in)
		}
	}
	for _, n := range slices.Clone(w.nodes) {
		alive := n.instance.state == lifecycle.InstanceRunning && !n.instance.cutOff
		if alive != n.ready() {
			status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionUnknown}[alive]
			w.edit(n, func(obj *corev1.Node) {
				obj.Status.Conditions[0].Status, obj.Status.Conditions[0].LastTransitionTime.Time = status, w.clock.Now()
			})
		}
		if !alive {
			continue
		}
		if len(n.pods) == 0 && len(n.Status.VolumesAttached) > 0 {
			w.edit(n, func(obj *corev1.Node) { obj.Status.VolumesAttached = nil })
		}
		n.pods = slices.DeleteFunc(n.pods, func(p *corev1.Pod) bool { return p.DeletionTimestamp != nil })
	}
	w.clock.Step(d)
}
