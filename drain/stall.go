package drain

import "cmp"

// measure is the work that a drain can still have, compared part by part.
//
// The first part gives each admitted pod 3, less 1 if it has finished and 1 if
// it is terminating, and each unspent unit of the allowance 4. The second
// counts the volumes still on the node. No verdict changes the first, and
// neither is negative, so a new low is reached only finitely often.
type measure [2]int

func (p *planner) measure() measure {
	own, spare := p.state.unspent()
	m := measure{4 * (own + spare), len(p.node.Status.VolumesAttached) + len(p.node.Status.VolumesInUse) + len(p.plan.Volumes)}
	for _, pod := range p.pods {
		if !p.state.isAdmitted(pod.key) {
			continue
		}
		m[0] += 3
		if isFinished(pod.Object) {
			m[0]--
		}
		if pod.terminating {
			m[0]--
		}
	}
	return m
}

// checkStall compares the measure with its lowest value so far.
func (p *planner) checkStall() {
	s, m := &p.state, p.measure()
	if s.Moved.IsZero() || cmp.Or(cmp.Compare(m[0], s.Lowest[0]), cmp.Compare(m[1], s.Lowest[1])) < 0 {
		s.Lowest, s.Moved, s.unsaved = m, p.now, true
	}
	p.stalled = p.elapsed(s.Moved, p.policy.StallAfter)
}
