package drain

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
)

func (p *planner) deletes() bool {
	return p.policy.DisableEviction || p.unreachable && p.policy.Unreachable.DisableEviction
}

// evictAll acts on the pods that wait for no other pod. turn is the volume pod
// that is on its way out, if they go one at a time.
func (p *planner) evictAll(ready []*podEntry, turn *podEntry) {
	type candidate struct {
		*podEntry
		budgetCheck
	}
	candidates := make([]candidate, len(ready))
	for i, pod := range ready {
		candidates[i] = candidate{pod, p.checkBudget(pod)}
	}
	// A pod that is likely to be refused must not keep a budget's room, or the
	// turn of the volume pods, from the rest.
	doubt := func(c candidate) int {
		if c.closed {
			return maxCount + 1
		}
		return c.attempt.Failures
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		if order := cmp.Compare(doubt(a), doubt(b)); order != 0 || !p.policy.Volumes.Serial {
			return order
		}
		return cmp.Compare(priority(b.Object), priority(a.Object))
	})

	p.plan.Actions = slices.Grow(p.plan.Actions, len(ready))
	taken := p.roomTaken()
	for _, c := range candidates {
		pod := c.podEntry
		pod.State = StateWaiting
		hasTurn := turn == nil || !p.takesTurns(pod)
		var due bool
		switch {
		case c.closed:
			due = p.awaitBudget(pod, c.budgetCheck) && hasTurn
		case p.timedOut:
			pod.Detail = "the deadline has passed"
			if pod.attempt.Failures > 0 {
				p.report(pod, p.attemptBlocker(pod))
			}
		case !hasTurn:
			pod.Detail = "volume pods go one at a time, and " + turn.Pod.path() + " is first"
		case c.draws != nil && taken[c.draws] >= c.draws.Status.DisruptionsAllowed:
			pod.Budget = c.draws.Name
			pod.Detail = "other pods take the room in budget " + c.draws.Name + " first"
		default:
			due = p.awaitAnswer(pod)
		}
		if !due || p.timedOut {
			continue
		}

		action := Action{Kind: ActionEvict, Pod: pod.Pod, GraceSeconds: p.graceOverride(pod.Object), Probe: c.closed}
		if p.deletes() {
			action.Kind = ActionDelete
		}
		if c.draws != nil {
			action.Budget = c.draws.Name
			taken[c.draws]++
		}
		p.plan.Actions = append(p.plan.Actions, action)
		if p.takesTurns(pod) {
			turn = pod
			p.remember(anyVolumePod, pod, UntilReattached)
		}
	}
}

// roomTaken counts the accepted evictions that the Snapshot does not show yet.
func (p *planner) roomTaken() map[*policyv1.PodDisruptionBudget]int32 {
	taken := map[*policyv1.PodDisruptionBudget]int32{}
	for _, pod := range p.leaving {
		if pod.terminating && pod.Object.DeletionTimestamp == nil {
			if c := p.checkBudget(pod); c.draws != nil {
				taken[c.draws]++
			}
		}
	}
	return taken
}

// awaitAnswer handles a pod that nothing visible holds back, and reports
// whether to try it now.
func (p *planner) awaitAnswer(pod *podEntry) bool {
	pod.State = StateEvicting
	a := pod.attempt
	if a.Failures == 0 && a.Answer != answerAccepted {
		p.moving = true
		return true
	}
	evident := a.Answer == answerDenied || a.Answer == answerOverlap || a.Failures >= failingAfter && a.Answer != answerNamespace
	b := p.attemptBlocker(pod)
	pod.Detail = b.Chain[len(b.Chain)-1].Detail
	p.wait(pod, evident, b)
	return p.reached(a.retryAt())
}

// attemptBlocker explains a pod by the server's last answer alone.
func (p *planner) attemptBlocker(pod *podEntry) Blocker {
	b := Blocker{Reason: ReasonEvictionFailing, Remedy: "Check the API server, and the admission webhooks on pods and pods/eviction."}
	detail := "the server fails the request"
	switch pod.attempt.Answer {
	case answerAccepted:
		detail = "the server accepted its removal, yet it is not terminating"
	case answerFailed:
		if pod.attempt.RetryAfter > 0 {
			b.Remedy = "The API server is throttling this client. Check its load and its priority and fairness settings."
		}
	case answerBudget:
		b.Reason, b.Remedy = ReasonBudgetExhausted, "Check the budget that selects the pod, and the health of its other pods."
		detail = "a budget refuses its eviction"
	case answerOverlap:
		b.Reason, b.Remedy = ReasonBudgetOverlap, remedyOverlap
		detail = "more than one budget selects it"
	case answerNamespace:
		b.Remedy = "Check why the namespace does not finish deleting, or delete the pod."
		detail = "its namespace is terminating, which forbids evictions"
	case answerDenied:
		b.Remedy = "Grant the permission to create pods/eviction, or lift the admission rule that denies it."
		if p.deletes() || p.timedOut && p.policy.Escalation != NoEscalation {
			b.Remedy = "Grant the permission to delete pods, or lift the admission rule that denies it."
		}
		detail = "the server denies the request"
	}
	if pod.attempt.Text != "" {
		detail += ": " + pod.attempt.Text
	}
	b.Chain = []Cause{{pod.Pod, detail}}
	return b
}

func ownGrace(pod *corev1.Pod) int64 {
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		return *grace
	}
	return corev1.DefaultTerminationGracePeriodSeconds
}

// graceOverride returns nil where the pod keeps its own grace period.
func (p *planner) graceOverride(pod *corev1.Pod) *int64 {
	override := p.policy.GraceSeconds
	if p.unreachable {
		override = cmp.Or(p.policy.Unreachable.GraceSeconds, override)
	}
	grace := ownGrace(pod)
	if override != nil {
		grace = *override
	}
	if limit := max(1, int64(p.policy.MaxGrace/time.Second)); p.policy.MaxGrace > 0 && grace > limit {
		return &limit
	}
	if override == nil {
		return nil
	}
	return &grace
}
