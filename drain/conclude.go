package drain

import (
	"cmp"
	"slices"
	"time"
)

const (
	// soon follows a plan that has actions.
	soon = 100 * time.Millisecond
	// Waits are polled faster while things have just moved.
	fastestPoll = time.Second
	slowestPoll = 10 * time.Second
)

// conclude picks the findings to report, and tells the outcome and when to plan again.
func conclude(s *scene, v *verdicts, g *graph, t *volumes, a *agenda, findings []finding) Plan {
	plan := Plan{Node: s.node.Name, Actions: a.actions, Pods: podPlans(v, g, a), Volumes: t.listed,
		Warnings: slices.Concat(g.warnings, t.warnings, surgeWarnings(v, a)), Unread: s.unread(), Deadline: v.terms.deadline}

	alarm, moving := s.newAlarm(), a.moving
	var reported []finding
	for _, f := range findings {
		evident := !f.evident.IsZero() && alarm.reached(f.evident)
		moving = moving || f.stake == holds && (!evident || f.passing) && !a.stalled
		if evident || f.stake != looms && (a.stalled || v.terms.timedOut) {
			reported = append(reported, f)
		}
	}
	plan.report(reported)

	progress := a.progress
	progress.keepProofs(s, findings)
	slowing := time.Duration(4)
	if !moving {
		slowing = 2
	}
	plan.RequeueAfter = min(v.alarm.wake, t.alarm.wake, a.alarm.wake, alarm.wake, max(fastestPoll, s.now.Sub(progress.Moved)/slowing))
	if len(plan.Actions) > 0 {
		plan.RequeueAfter = min(plan.RequeueAfter, soon)
	}
	drained := len(v.leaving) == 0 && len(t.pending) == 0 && !a.released
	switch {
	case drained && v.finishedFrom.IsZero() && !v.terms.timedOut && s.policy.MinDuration > 0 && !alarm.elapsed(progress.Started, s.policy.MinDuration):
		plan.Outcome, plan.RequeueAfter = Progressing, min(plan.RequeueAfter, alarm.wake)
	case drained:
		progress.Started = cmp.Or(v.finishedFrom, progress.Started)
		plan.Outcome, plan.RequeueAfter = Drained, 0
	case v.terms.timedOut:
		plan.Outcome = TimedOut
		if !a.restoring && (s.policy.Escalation == NoEscalation || !moving && len(plan.Actions) == 0) {
			plan.RequeueAfter = 0
		}
	case moving:
		plan.Outcome = Progressing
	default:
		plan.Outcome = Blocked
	}
	plan.Progress = progress.sealed(&plan, s.now)
	return plan
}

func podPlans(v *verdicts, g *graph, a *agenda) []PodPlan {
	plans := make([]PodPlan, len(v.pods))
	for i, pod := range v.pods {
		standing, place := &a.standings[i], g.of(pod)
		plans[i] = PodPlan{Pod: pod.ref, Object: pod.obj, Verdict: pod.verdict, Order: place.order,
			State: cmp.Or(pod.stays, standing.state), Detail: cmp.Or(pod.why, standing.detail), Budget: standing.budget, NoSurge: pod.noSurge}
		if su := pod.surge; su != nil && su.wanted && su.fleet != nil {
			plans[i].Surge = &SurgePlan{RefTo(su.fleet.deployment), su.ticket.released()}
		}
		if place.peer != nil {
			plans[i].WaitsFor = []Dependency{{pod.ref, place.peer.on, UntilDetached, place.peer.reason}}
		}
		for j := 0; j < len(place.edges) && !pod.terminating; j++ {
			e := place.edges[j]
			plans[i].WaitsFor = append(plans[i].WaitsFor, Dependency{pod.ref, e.on.ref, e.until, e.reason})
		}
	}
	return plans
}

func surgeWarnings(v *verdicts, a *agenda) (warnings []Warning) {
	for i := 0; i < len(v.pods) && len(a.progress.Surges) > 0; i++ {
		if failed := a.progress.Surges[v.pods[i].key].Failed; failed != "" {
			warnings = append(warnings, Warning{WarningSurgeFailed, v.pods[i].ref, "it is drained as without surge: " + failed})
		}
	}
	return warnings
}

// report lists the findings as blockers, and marks their pods.
func (p *Plan) report(findings []finding) {
	listed := map[*link]int{}
	for _, f := range findings {
		at, known := listed[f.link]
		if !known {
			at, p.Blockers = len(p.Blockers), append(p.Blockers, f.Blocker)
			listed[f.link] = at
		}
		if f.pod == nil {
			continue
		}
		pod, nearest := &p.Pods[f.pod.index], f.Chain[0]
		p.Blockers[at].Pods = append(p.Blockers[at].Pods, pod.Pod)
		if pod.State, pod.Detail = StateBlocked, nearest.Detail; nearest.Object != pod.Pod {
			pod.Detail = nearest.Object.String() + ": " + pod.Detail
		}
	}
	p.Blockers = mergeBlockers(p.Blockers)
}

// askForPods is the plan for a Snapshot that lacks the node's pods. It starts no drain.
func askForPods(s *scene, progress Progress) Plan {
	return Plan{Node: s.node.Name, Outcome: Blocked, Unread: s.unread(), RequeueAfter: slowestPoll,
		Progress: progress.forNode(s.node),
		Blockers: []Blocker{{
			Reason: ReasonPodsNotRead,
			Chain:  []Cause{{RefTo(s.node), "its pods were not read"}},
			Remedy: "Add the node's pods to the snapshot.",
			Fixes:  []Fix{{Kind: FixRepair, Object: RefTo(s.node)}},
		}}}
}
