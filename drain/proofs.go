package drain

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// maxProofBytes bounds the blockers that Progress keeps.
const maxProofBytes = 16 << 10

// A proven blocker stays until someone acts, so Progress keeps those of
// budgets. That spares a blocked drain the reads behind them, until the budget
// changes or its pods are next tried.

func proofKey(w *wait) key {
	b := w.budget
	return hashKey(b.Namespace, b.Name, string(b.UID), b.ResourceVersion, b.Spec.MinAvailable.String(), b.Spec.MaxUnavailable.String(),
		fmt.Sprint(b.Status.ExpectedPods, b.Status.CurrentHealthy, workloadKey(w.pod.obj), podinfo.Ready(w.pod.obj)), w.pod.noSurge)
}

// recall returns the stored cause of a wait, unless it is time to look again.
func (in *inquiry) recall(w *wait, probing bool) (link, bool) {
	if w.kind != waitBudget || probing || len(in.progress.Proofs) == 0 || in.snapshot.asRead().Has(Query{Kind: KindPod, Namespace: w.budget.Namespace}) {
		return link{}, false
	}
	b, kept := in.progress.Proofs[proofKey(w)]
	return link{Blocker: b, evident: in.now}, kept && len(b.Chain) > 0
}

// keepProofs stores the proven causes among the findings. New ones go with the
// next save, and one that no longer holds is dropped at once.
func (s *state) keepProofs(in *scene, findings []finding) {
	if in.snapshot.asRead().Has(Query{Kind: KindPod}) {
		return // There are no reads to spare.
	}
	proofs, size := map[key]Blocker{}, 0
	refuted := false
	for _, f := range findings {
		if f.kind != waitBudget || !f.Proven && len(s.Proofs) == 0 {
			continue
		}
		k := proofKey(f.wait)
		old, had := s.Proofs[k]
		refuted = refuted || had && (!f.Proven || !slices.Equal(old.Chain, f.Chain))
		if _, has := proofs[k]; f.Proven && !has && size < maxProofBytes {
			data, _ := json.Marshal(f.Blocker) // Only its size matters.
			proofs[k], size = f.Blocker, size+len(data)
		}
	}
	if refuted {
		s.revise(in.now)
	}
	s.unsaved = s.unsaved || !maps.EqualFunc(proofs, s.Proofs, func(Blocker, Blocker) bool { return true }) && len(proofs) > 0
	s.Proofs = proofs
}
