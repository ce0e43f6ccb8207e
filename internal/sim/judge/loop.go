package judge

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

// memory is what G1 counts. All but daemonSetRemovals starts again when
// Progress is lost.
type memory struct {
	// always are the pods that were there when counting began. initial adds
	// those that any read showed before the first removal, and tells whether
	// each was active then.
	always, initial   map[types.UID]bool
	inactive          map[string]int
	peak, removedOf   map[string]int
	removed           map[types.UID]bool
	daemonSetRemovals map[string]map[types.UID]bool
}

func (t *trial) forget() {
	t.memory = memory{always: map[types.UID]bool{}, initial: map[types.UID]bool{}, inactive: map[string]int{},
		peak: map[string]int{}, removedOf: map[string]int{}, removed: map[types.UID]bool{}, daemonSetRemovals: t.daemonSetRemovals}
	for _, pod := range t.PodsOn(worlds.Node) {
		t.always[pod.UID] = true
	}
	t.deadline = t.policy.Deadline
	t.someoneActed()
	t.stir(true)
}

func (t *trial) sawPods(pods []*corev1.Pod) {
	active := map[string]int{}
	for _, pod := range pods {
		app := pod.Labels[worlds.AppLabel]
		if sim.Active(pod) {
			active[app]++
			t.peak[app] = max(t.peak[app], active[app])
		}
		if wasActive, seen := t.initial[pod.UID]; len(t.removed) == 0 && (!seen || wasActive) {
			t.initial[pod.UID] = sim.Active(pod)
			if !sim.Active(pod) {
				t.inactive[app]++
			}
		}
	}
}

// countRemoval checks G1 at each removal that the server accepts.
func (t *trial) countRemoval(pod *corev1.Pod) {
	app := pod.Labels[worlds.AppLabel]
	w, _ := t.world.WorkloadOf(pod)
	// A hook may name a DaemonSet as the owner of pods that nothing puts back.
	if ofDaemonSet(pod) && w.Kind != worlds.Bare && !t.policy.Waive.DaemonSetGuard {
		if t.daemonSetRemovals == nil {
			t.daemonSetRemovals = map[string]map[types.UID]bool{}
		}
		if t.daemonSetRemovals[app] == nil {
			t.daemonSetRemovals[app] = map[types.UID]bool{}
		}
		if t.daemonSetRemovals[app][pod.UID] = true; len(t.daemonSetRemovals[app]) > 1 {
			t.fail(G1, "DaemonSet %s put its pod back, and that was removed too", app)
		}
	}
	if t.removed[pod.UID] {
		return
	}
	t.removed[pod.UID] = true
	t.removedOf[app]++
	if limit := t.perReplica()*len(t.initial) + t.spare(); len(t.removed) > limit {
		t.fail(G1, "%d pods were removed from a node that began with %d; the limit is %d", len(t.removed), len(t.initial), limit)
	}
	limit := t.perReplica()*max(1, t.peak[app]) + t.inactive[app]
	if w.Kind != worlds.Operator && t.removedOf[app] > limit {
		t.fail(G1, "%d pods of %s were removed; the limit is %d", t.removedOf[app], app, limit)
	}
}
