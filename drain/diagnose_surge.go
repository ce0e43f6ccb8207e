package drain

import (
	"slices"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// replacementLags reports a surge's replacement that is not expected to come. The surge's own wait is bounded.
func replacementLags(in *inquiry, w wait) link {
	l := link{Blocker: Blocker{Reason: ReasonSurgeWaiting, Chain: []Cause{{w.pod.ref, "its replacement starts first"}},
		Remedy: "Make room for the replacement, or repair it. Otherwise the pod is put back, and drained as without surge."}}
	if f := w.pod.surge.fleet; f != nil && f.laggard() != nil {
		replacement := f.laggard()
		trouble, passing, _ := podinfo.Trouble(replacement)
		if l.Chain = append(l.Chain, Cause{RefTo(replacement), "it " + clip(trouble, maxAnswerText)}); !passing || unschedulable(replacement) {
			l.evident = in.now
		}
	}
	return l
}

// withSurge adds to a budget that never opens what a surge did, or could do.
func withSurge(in *inquiry, w wait, l link) link {
	switch owner := w.pod.obj.Labels[hashLabel]; {
	case l.Reason != ReasonBudgetNeverAllows:
	case w.pod.noSurge != "":
		l.Chain = append(l.Chain, Cause{w.pod.ref, "it is not surged: " + w.pod.noSurge})
	case slices.ContainsFunc(l.Fixes, func(fix Fix) bool { return fix.Kind == FixAskOperator }):
		// Another replica takes over no role, and the operator has not asked for one.
	case owner != "" && !in.policy.Surge.Enabled && !hasClaim(w.pod.obj) && w.pod.obj.Annotations[SurgeAnnotation] != "false":
		l.Remedy += " Or drain with surge, which starts a replacement first."
		// It costs no availability and outlives no drain, so it comes first.
		l.Fixes = slices.Insert(l.Fixes, 0, Fix{Kind: FixSurge, Object: RefTo(w.budget)})
	}
	return l
}
