package drain

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// A rule follows one kind of wait one link towards its cause. It returns the
// zero link if it does not apply.
type rule func(in *inquiry, w wait) link

// explain lists the rules of each kind of wait. The first that applies counts.
func (in *inquiry) explain(w wait) link {
	first := func(rules ...rule) (l link) {
		for i := 0; i < len(rules) && l.Chain == nil && l.next.kind == noWait; i++ {
			l = rules[i](in, w)
		}
		return l
	}
	switch w.kind {
	case waitRefusal:
		return first(refusedByFilter)
	case waitAllowance:
		return first(allowanceSpent)
	case waitCycle:
		return first(podsWaitForEachOther)
	case waitDeadlock:
		return first(pluginLacksRoom)
	case waitPeer:
		return first(peerNeedsPod)
	case waitCompletion:
		return first(stillRunning)
	case waitGrace:
		return first(withinGrace)
	case waitTermination:
		return first(unmountLacksPlugin, heldByFinalizer, outlivesGrace)
	case waitAnswer:
		return first(serverDefers, serverDenies, serverRefuses)
	case waitOverlap:
		return first(budgetsOverlap)
	case waitBudget:
		return withSurge(in, w, first(budgetSetsNothing, budgetSyncFails, budgetLags, budgetLacksScale, budgetNeverAllows, budgetShort))
	case waitReplacement:
		return first(replacementLags)
	case waitRefill:
		return first(replicasAndOtherDrains)
	case waitReplicas:
		return in.plainest(w, replicasUnschedulable, creationRefused, replicasGated, replicasUnhealthy, replicasLinger,
			ordinalMissing, evictionsAbandoned, replicasMissing, replicasTerminating)
	case waitDetach:
		return first(volumeStays)
	case waitController:
		return first(controllerDown)
	case waitPlugin:
		return first(pluginDown)
	case waitUnmount:
		return first(userUnmounts)
	case waitReattach:
		return first(volumeNotTaken)
	}
	return link{}
}

// plainest is for causes that can hold at once. It prefers the first that is evident to the first that applies.
func (in *inquiry) plainest(w wait, rules ...rule) (best link) {
	for _, rule := range rules {
		switch l := rule(in, w); {
		case in.isEvident(l.evident):
			return l
		case best.Chain == nil && l.Chain != nil:
			l.evident = earliest(l.evident, best.evident)
			best = l
		default:
			best.evident = earliest(best.evident, l.evident)
		}
	}
	return best
}

// link is one step from a wait towards its cause. What it sets of the blocker
// replaces what an earlier link set, and its chain is appended.
type link struct {
	Blocker
	// evident is the time from which the cause is not expected to pass by
	// itself. Zero is never: it is then reported only once the drain is overdue.
	evident time.Time
	// passing marks a cause that is worth reporting once evident, and yet is expected to end by itself.
	passing bool
	// next, if set, is what this link in turn waits for.
	next subject
}

// inquiry is what a rule may consult.
type inquiry struct {
	*scene
	terms    terms
	progress *state
	// overdue means that every wait is to be explained.
	overdue bool
	// present counts each workload's pods that are on the node and not yet going.
	present func() map[key]int
}

// after returns the time d after since, for link.evident.
func after(since time.Time, d time.Duration) time.Time {
	if d == Never {
		return time.Time{}
	}
	return since.Add(d)
}

// earliest takes zero for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (in *inquiry) isEvident(from time.Time) bool { return !from.IsZero() && !from.After(in.now) }

// reports tells a rule whether its link will be shown, and so is worth further reads.
func (in *inquiry) reports(l link) bool { return in.overdue || in.isEvident(l.evident) }

// follow applies rules from w down to the root, and returns the links as one.
func (in *inquiry) follow(w wait) link {
	whole := in.explain(w)
	for whole.next.kind != noWait {
		w.subject = whole.next
		l := in.explain(w)
		if l.Reason = cmp.Or(l.Reason, whole.Reason); l.Remedy == "" {
			l.remedy(whole.Remedy, whole.Fixes...)
		}
		l.Chain, l.evident = append(whole.Chain, l.Chain...), earliest(l.evident, whole.evident)
		whole = l
	}
	return whole
}

// finding is the diagnosis of one wait. Waits with one cause share its link.
type finding struct {
	*wait
	*link
}

// diagnose finds the cause of each wait. It can change no action.
func diagnose(s *scene, v *verdicts, a *agenda) []finding {
	if len(a.waits) == 0 {
		return nil
	}
	in := &inquiry{scene: s, terms: v.terms, progress: &a.progress, overdue: a.stalled || v.terms.timedOut}
	in.present = sync.OnceValue(func() map[key]int {
		present := map[key]int{}
		for _, pod := range v.pods {
			if !pod.terminating && !podinfo.Finished(pod.obj) {
				present[workloadKey(pod.obj)]++
			}
		}
		return present
	})
	probing := slices.ContainsFunc(a.actions, func(action Action) bool { return action.Probe })
	findings, links := make([]finding, len(a.waits)), make([]link, len(a.waits))
	// Waits on one object mostly ask the same, so the last answer about each is kept.
	last := make(map[any]finding, len(a.waits))
	for i := range a.waits {
		w := &a.waits[i]
		if earlier, asked := last[w.object()]; asked && w.asksSameAs(earlier.wait) {
			findings[i] = finding{w, earlier.link}
			continue
		}
		var recalled bool
		if links[i], recalled = in.recall(w, probing); !recalled {
			links[i] = in.follow(*w)
		}
		findings[i] = finding{w, &links[i]}
		last[w.object()] = findings[i]
	}
	return findings
}

// asksSameAs reports whether two waits on one object have the same diagnosis.
func (w *wait) asksSameAs(o *wait) bool {
	return w.kind == o.kind && (w.kind != waitBudget ||
		workloadKey(w.pod.obj) == workloadKey(o.pod.obj) && podinfo.Ready(w.pod.obj) == podinfo.Ready(o.pod.obj) && w.pod.noSurge+o.pod.noSurge == "")
}
