package nodesim

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/lifecycle"
)

// event makes one random change that the reconciler is not told of.
func (w *world) event() {
	w.past = append(w.past, w.current())
	w.clock.Step(time.Second)
	n := w.nodes[w.rng.IntN(len(w.nodes))]
	if n.Name == anchor || w.chance(15) {
		w.launchAnother()
		return
	}
	in, m := n.instance, n.instance.machine
	var what string
	switch roll := w.rng.IntN(100); {
	case roll < 22:
		what, in.state = "instance destroyed", lifecycle.InstanceGone
	case roll < 34 && !n.gone():
		what, in.state = "instance stopped", lifecycle.InstanceStopped
	case roll < 46 && !n.gone():
		what, in.state, in.cutOff = "instance back", lifecycle.InstanceRunning, false
	case roll < 60:
		what, in.cutOff = "cut off", true
	case roll < 70 && m != nil:
		what, m.exists = "machine force-deleted", false
	case roll < 82 && m != nil && !m.Deleting:
		what = "machine deleted"
		w.startDeletion(m)
	case roll < 88:
		what = "node deleted by hand"
		w.delete(n)
	case roll < 92 && !n.deleted() && !slices.Contains(n.Finalizers, theirs):
		what = "another finalizer"
		w.edit(n, func(obj *corev1.Node) { obj.Finalizers = append(obj.Finalizers, theirs) })
	case roll < 95 && !slices.ContainsFunc(n.Spec.Taints, isShutdown):
		what = "another's shutdown taint"
		w.edit(n, func(obj *corev1.Node) {
			obj.Spec.Taints = append(obj.Spec.Taints, corev1.Taint{Key: shutdown, Effect: corev1.TaintEffectNoSchedule})
		})
	case roll < 98:
		what = "opted out"
		w.edit(n, func(obj *corev1.Node) { obj.Annotations = map[string]string{keep: "true"} })
	default:
		what = "made control plane"
		w.edit(n, func(obj *corev1.Node) { obj.Labels = map[string]string{controlPlane: "true"} })
	}
	w.logf("%s: %s", n.Name, what)
}

func isShutdown(t corev1.Taint) bool { return t.Key == shutdown }

// launchAnother draws on few names, so that they are reused while a node lingers.
func (w *world) launchAnother() {
	name := fmt.Sprint("n", w.rng.IntN(7))
	for _, in := range w.instances {
		// Names are unique among machines, and among instances that have yet to register.
		if in.nodeName == name && (in.machine != nil && in.machine.exists || !in.registered && in.state != lifecycle.InstanceGone) {
			return
		}
	}
	if w.node(name) != nil {
		w.stats.NamesReused++
	}
	in := w.launch(name, w.chance(60))
	if w.chance(50) {
		in.listedAt, in.cutOff = w.clock.Now().Add(listingLag), w.chance(60)
	}
	if in.machine != nil && w.chance(50) {
		in.machine.ProviderID = in.id
	}
}

func (w *world) startDeletion(m *machine) {
	m.Deleting = true
	if w.chance(30) {
		m.preDrain = []string{"backup"}
	}
	if w.chance(30) {
		m.preTerminate = []string{"etcd"}
	}
	p := &m.policy
	for _, rule := range []*lifecycle.PhaseRule{&p.PreDrainHooks, &p.Cordon, &p.Drain, &p.VolumeWait, &p.PreTerminateHooks} {
		if rule.Skip = w.chance(8); w.chance(12) {
			rule.Timeout = time.Minute
		}
	}
	for _, rule := range []*lifecycle.PhaseRule{&p.DeleteInstance, &p.DeleteNode, &p.ReleaseFinalizer} {
		if w.chance(30) {
			rule.Timeout = time.Second
		}
	}
}
