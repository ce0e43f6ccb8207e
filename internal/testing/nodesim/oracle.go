package nodesim

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

func (w *world) violate(format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf("%s, after:\n%s", fmt.Sprintf(format, args...), strings.Join(w.log[max(0, len(w.log)-60):], "\n"))
	}
}

// most reports whether at least three and over 55% of the nodes pass the test.
func (w *world) most(test func(*node) bool) bool {
	count := 0
	for _, n := range w.nodes {
		if test(n) {
			count++
		}
	}
	return count >= 3 && float64(count)/float64(len(w.nodes)) > 0.55
}

// finished reports whether the current call is the deletion of the node's own
// machine, and has got rid of the instance.
func (w *world) finished(n *node) bool {
	m := w.call.deleting
	return m != nil && m.instance == n.instance && m.deleteCalled && n.gone()
}

func (w *world) judgeDelete(n *node) {
	now := w.clock.Now()
	switch {
	case w.finished(n):
	case w.call.deleting != nil:
		w.violate("a deletion removed %s, which is another's or still has its instance", n.Name)
	case n.orphan() && n.held() && !n.kept():
		w.stats.OrphansDeleted++
	case !n.gone():
		w.violate("%s was deleted while its instance exists, and it is no orphan", n.Name)
	case n.ready() || n.protected() || now.Sub(n.CreationTimestamp.Time) < minAge ||
		now.Sub(n.Status.Conditions[0].LastTransitionTime.Time) < minNotReady:
		w.violate("%s was deleted in spite of a guard", n.Name)
	case !w.call.listed || w.call.mostDown:
		w.violate("%s was deleted in spite of the brake", n.Name)
	default:
		w.stats.DeadDeleted++
		w.deadDeletions = append(w.deadDeletions, now)
		if i := len(w.deadDeletions) - 1 - maxDeletions; i >= 0 && now.Sub(w.deadDeletions[i]) < deletionWindow-slack {
			w.violate("%s was deleted in spite of the rate limit", n.Name)
		}
	}
}

func (w *world) judgePatch(n *node, changed *corev1.Node) {
	switch held := slices.Contains(changed.Finalizers, ours); {
	case slices.Contains(n.Finalizers, theirs) != slices.Contains(changed.Finalizers, theirs):
		w.violate("another's finalizer on %s was changed", n.Name)
	case held && !n.held() && (n.instance.machine == nil || n.deleted()):
		w.violate("%s got our finalizer, and is not ours to hold", n.Name)
	case !held && n.held():
		w.stats.Released++
		if !n.deleted() || !n.orphan() && !w.finished(n) {
			w.violate("%s was released while it is not deleted, or still has its machine", n.Name)
		}
	}
	if changed.Spec.Unschedulable && !n.Spec.Unschedulable {
		w.judgeDrain(n)
	}
	for _, t := range n.Spec.Taints {
		if t.Value == "" && !slices.Contains(changed.Spec.Taints, t) {
			w.violate("another's taint was removed from %s", n.Name)
		}
	}
	if len(changed.Spec.Taints) > len(n.Spec.Taints) {
		w.stats.Tainted++
		if n.ready() || n.protected() || !slices.Contains(w.call.sawStopped, n.instance) {
			w.violate("%s was tainted without a confirmed shutdown", n.Name)
		}
	}
}

func (w *world) judgeDrain(n *node) {
	switch m := w.call.deleting; {
	case m == nil || m.instance != n.instance:
		w.violate("%s was drained for a machine that is not its own", n.Name)
	case m.deleteCalled || w.call.toldGone:
		w.violate("%s was drained after its instance was deleted or gone", n.Name)
	case len(m.preDrain) > 0 && m.policy.PreDrainHooks == lifecycle.PhaseRule{}:
		w.violate("%s was drained in spite of a hook", n.Name)
	}
}

func (w *world) judgeInstanceDelete(m *machine) {
	var binding lifecycle.PhaseRule
	if len(m.preTerminate) > 0 && m.policy.PreTerminateHooks == binding {
		w.violate("the instance of %s was deleted in spite of a hook", m.Name)
	}
	n := w.node(m.NodeName)
	if n != nil && n.instance == m.instance && !n.wasDown && m.policy.Drain == binding && len(n.pods) > 0 {
		w.violate("the instance of %s was deleted with pods on it", m.Name)
	}
}

// judgeEnd checks what must be true once faults have stopped for long enough.
func (w *world) judgeEnd(results []reconciler.Result) {
	for _, m := range w.machines {
		if m.exists && m.Deleting {
			w.violate("the deletion of %s never ended: %s", m.Name, m.state)
		}
	}
	for _, n := range w.nodes {
		said := results[slices.IndexFunc(results, func(r reconciler.Result) bool { return r.Node == n.Name })]
		abandoned := func(n *node) bool { return n.orphan() && n.held() }
		switch {
		case n.deleted() && n.held():
			w.violate("%s hangs on our finalizer: %+v", n.Name, said)
		case n.deleted():
		case n.ready() && slices.ContainsFunc(w.machines, func(m *machine) bool { return m.exists && m.NodeName == n.Name && m.instance != n.instance }):
		case n.orphan() && n.wasOurs && !n.kept():
			if w.stats.Braked++; !w.most(abandoned) || said.Finalizer.Reason != "Brake" {
				w.violate("the orphan %s stays: %+v", n.Name, said)
			}
		case n.gone() && !n.protected():
			if w.stats.Braked++; !w.most(func(n *node) bool { return !n.ready() }) || said.DeadNode.Reason != "Brake" {
				w.violate("the dead node %s stays: %+v", n.Name, said)
			}
		case n.ready() && slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Value != "" }):
			w.violate("%s is back, and still has our taints", n.Name)
		case n.instance.state == lifecycle.InstanceStopped && !n.protected() && !slices.ContainsFunc(n.Spec.Taints, isShutdown):
			w.violate("%s is stopped, and has no shutdown taint", n.Name)
		}
	}
}
