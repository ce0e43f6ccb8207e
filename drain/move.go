package drain

import (
	"cmp"
	"fmt"
	"slices"
)

// move decides, for each pod that has to go, whether it goes now or what it waits for.
func (p *planner) move() {
	gate, refused := int32(OrderLast), false
	var turn *podEntry
	for _, pod := range p.leaving {
		if pod.untouchable != nil {
			refused = refused || pod.Verdict.Decision == Refuse
			continue
		}
		gate = min(gate, pod.Order)
		if pod.terminating && p.takesTurns(pod) {
			turn = pod
		}
	}
	hold := refused && p.policy.HoldOnRefusal
	deadlocked := p.findDeadlocks()

	var ready []*podEntry
	for _, pod := range p.leaving {
		switch {
		case pod.untouchable != nil:
			p.wait(pod, true, *pod.untouchable)
		case !hold && p.escalate(pod):
		case deadlocked[pod] != nil:
			p.wait(pod, true, *deadlocked[pod])
		case pod.terminating:
			p.awaitTermination(pod)
		case pod.Verdict.Decision == WaitCompleted:
			p.awaitCompletion(pod, !hold && pod.Order == gate)
		case pod.cycle != nil:
			p.wait(pod, true, *pod.cycle)
		case hold:
			p.queue(pod, "another pod is refused")
		case len(pod.edges) > 0:
			p.queue(pod, "it waits for "+pod.edges[0].on.Pod.path()+": "+pod.edges[0].reason)
		case pod.Order > gate:
			p.queue(pod, fmt.Sprintf("pods of order %d go first", gate))
		case p.heldByVolumes(pod):
			p.foresee(pod)
		default:
			ready = append(ready, pod)
		}
	}
	p.evictAll(ready, turn)
}

// queue makes a pod wait for others on the node.
func (p *planner) queue(pod *podEntry, detail string) {
	pod.State, pod.Detail = StateWaiting, detail
	p.foresee(pod)
}

// foresee reports now what will block a pod when its turn comes.
func (p *planner) foresee(pod *podEntry) {
	if c := p.checkBudget(pod); c.closed {
		pod.Budget = c.budgets[0].Name
		if b, evident := p.diagnoseBudget(pod, c); evident {
			p.report(pod, b)
		}
	}
}

func (p *planner) heldByVolumes(pod *podEntry) bool {
	if a := p.volumeServedBy(pod); a != nil {
		p.waitForVolume(pod, a)
		return true
	}
	return p.heldByHandoff(pod)
}

// awaitCompletion counts as movement only for a pod whose end lets the drain go on.
func (p *planner) awaitCompletion(pod *podEntry, holdsGate bool) {
	pod.State = StateAwaited
	b := Blocker{
		Reason: ReasonNotCompleted,
		Chain:  []Cause{{pod.Pod, "it has not completed: " + cmp.Or(pod.Verdict.Reason, "the policy waits for it")}},
		Remedy: "Let the pod finish, or delete it.",
	}
	if holdsGate || p.overdue() || p.isAwaitedByEdge(pod) {
		p.wait(pod, false, b)
	}
}

func (p *planner) isAwaitedByEdge(pod *podEntry) bool {
	return slices.ContainsFunc(p.leaving, func(other *podEntry) bool {
		return slices.ContainsFunc(other.edges, func(e edge) bool { return e.on == pod })
	})
}
