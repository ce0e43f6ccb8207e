package drain

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// edge is an unmet dependency on a pod that is still on the node.
type edge struct {
	on     *podEntry
	until  Until
	reason string
	// provider edges hold even when the drain escalates.
	provider bool
	// guessed edges rest on volumes that were not read.
	guessed bool
}

// removable reports whether the drain itself may still have to remove the pod.
func (pod *podEntry) removable() bool { return pod.untouchable == nil && !pod.State.Stays() }

func (pod *podEntry) addEdge(e edge) {
	if e.on == pod || e.on.State.Stays() || e.until == UntilEvicted && e.on.terminating {
		return
	}
	pod.edges = append(pod.edges, e)
}

// buildGraph collects what each pod waits for, and derives order and cycles.
func (p *planner) buildGraph() error {
	p.addProviderEdges()
	if !p.unreachable {
		if err := p.addPolicyEdges(); err != nil {
			return err
		}
		if p.policy.OrderWebhooks {
			p.addWebhookEdges()
		}
	}
	for _, pod := range p.leaving {
		if len(pod.edges) == 0 || pod.terminating {
			continue
		}
		slices.SortFunc(pod.edges, func(a, b edge) int {
			return cmp.Or(a.on.Pod.Compare(b.on.Pod), cmp.Compare(a.until, b.until), cmp.Compare(a.reason, b.reason))
		})
		pod.edges = slices.Compact(pod.edges)
		for _, e := range pod.edges {
			pod.WaitsFor = append(pod.WaitsFor, Dependency{pod.Pod, e.on.Pod, e.until, e.reason})
		}
	}
	for _, pod := range p.leaving {
		if pod.waitsInGraph() {
			p.placeInGraph(pod)
		}
	}
	return nil
}

// waitsInGraph is false for a pod that goes by itself, whatever it depends on.
func (pod *podEntry) waitsInGraph() bool {
	return len(pod.edges) > 0 && !pod.terminating && pod.Verdict.Decision == Evict
}

func (p *planner) addPolicyEdges() error {
	for _, source := range p.policy.Dependencies {
		objects := make([]*corev1.Pod, len(p.pods))
		for i, pod := range p.pods {
			objects[i] = pod.Object
		}
		for _, d := range source.Dependencies(objects, p.context()) {
			until := cmp.Or(d.Until, UntilGone)
			if !slices.Contains([]Until{UntilEvicted, UntilGone, UntilDetached, UntilReattached}, until) {
				return fmt.Errorf("pod %s has a dependency with the unknown condition %q", d.Pod.path(), d.Until)
			}
			if pod, on := p.find(d.Pod), p.find(d.After); pod != nil && on != nil && pod.removable() && !pod.terminating {
				pod.addEdge(edge{on: on, until: until, reason: cmp.Or(d.Reason, "the policy says so")})
			}
		}
	}
	return nil
}

func (p *planner) find(ref Ref) *podEntry {
	ref.Kind = KindPod
	i, found := slices.BinarySearchFunc(p.pods, ref, func(pod *podEntry, ref Ref) int { return pod.Pod.Compare(ref) })
	if !found {
		return nil
	}
	return p.pods[i]
}

// step is an edge that a walk took, and the index of the step that led to it.
type step struct {
	from *podEntry
	edge
	previous int
}

// walk returns a shortest way to each pod that start waits for, directly or not.
func (p *planner) walk(start *podEntry) []step {
	var steps []step
	follow := func(from *podEntry, previous int) {
		if !from.waitsInGraph() {
			return
		}
		for _, e := range from.edges {
			if e.on.visit != start {
				e.on.visit = start
				steps = append(steps, step{from, e, previous})
			}
		}
	}
	follow(start, -1)
	for i := 0; i < len(steps); i++ {
		follow(steps[i].on, i)
	}
	for _, s := range steps {
		s.on.visit = nil
	}
	return steps
}

// placeInGraph raises a pod's order to that of whatever it waits for. The
// lowest order then always has a pod that waits for nothing, or a cycle.
func (p *planner) placeInGraph(pod *podEntry) {
	steps := p.walk(pod)
	var latest *podEntry
	for i, s := range steps {
		if s.on == pod {
			pod.cycle = cycleBlocker(steps, i)
		}
		if s.on.Verdict.Order > pod.Order {
			pod.Order, latest = s.on.Verdict.Order, s.on
		}
	}
	if latest != nil {
		p.warn(WarningOrderOverridden, pod.Pod, fmt.Sprintf("it goes at order %d, not %d, as it must outlast %s",
			pod.Order, pod.Verdict.Order, latest.Pod.path()))
	}
}

func cycleBlocker(steps []step, last int) *Blocker {
	b := &Blocker{Reason: ReasonDependencyCycle, Proven: true,
		Remedy: "Evict one pod of the cycle by hand, or remove one of the dependencies."}
	for i := last; i >= 0; i = steps[i].previous {
		s := steps[i]
		b.Chain = append(b.Chain, Cause{s.from.Pod, "waits for " + s.on.Pod.path() + " (" + s.reason + ")"})
		// A node plugin drops out of the cycle if one of its users comes to stay,
		// and a finished pod when its controller clears it away.
		b.Proven = b.Proven && !s.guessed && !isFinished(s.from.Object) && !slices.ContainsFunc(s.from.services, isNodePlugin)
	}
	slices.Reverse(b.Chain)
	// Every member tells the cycle from the same pod, so that they merge.
	first := slices.Index(b.Chain, slices.MinFunc(b.Chain, func(x, y Cause) int { return x.Object.Compare(y.Object) }))
	b.Chain = slices.Concat(b.Chain[first:], b.Chain[:first])
	return b
}
