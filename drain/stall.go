package drain

import (
	"slices"
	"time"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// measure is the work that a drain can still have, compared part by part.
//
// The first part gives each admitted pod 3, less 1 if it has finished and 1 if
// it is terminating, and each unspent unit of the allowance 4. The second
// counts the volumes still on the node. No verdict changes the first, and
// neither is negative, so a new low is reached only finitely often.
type measure [2]int

func measureOf(s *scene, v *verdicts, volumes int) measure {
	own, spare := v.progress.unspent()
	m := measure{4 * (own + spare), len(s.node.Status.VolumesAttached) + len(s.node.Status.VolumesInUse) + volumes}
	for _, pod := range v.pods {
		if !v.progress.isAdmitted(pod.key) {
			continue
		}
		m[0] += 3
		if podinfo.Finished(pod.obj) {
			m[0]--
		}
		if pod.terminating {
			m[0]--
		}
	}
	return m
}

// noteMeasure restarts the stall clock at a new low.
func (s *state) noteMeasure(m measure, now time.Time) {
	if s.Moved.IsZero() || slices.Compare(m[:], s.Lowest[:]) < 0 {
		s.Lowest, s.Moved, s.unsaved = m, now, true
	}
}
