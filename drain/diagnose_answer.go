package drain

import "strings"

// serverDefers explains a pod whose eviction a webhook has put off.
func serverDefers(in *inquiry, w wait) link {
	if w.pod.attempt.Answer != answerDeferred {
		return link{}
	}
	return link{evident: in.now, passing: true, Blocker: Blocker{Reason: ReasonEvictionDeferred, Chain: []Cause{{w.pod.ref, w.pod.attempt.describe()}},
		Remedy: "Wait: the webhook's controller may be moving the pod, and the drain keeps asking. If nothing moves, check that controller.",
		Fixes:  []Fix{{Kind: FixWait, Object: w.pod.ref}}}}
}

// serverDenies tells a missing permission from an admission rule.
func serverDenies(in *inquiry, w wait) link {
	a := w.pod.attempt
	if a.Answer != answerDenied {
		return link{}
	}
	b := Blocker{Reason: ReasonEvictionFailing, Chain: []Cause{{w.pod.ref, a.describe()}}}
	grant, lift := Fix{Kind: FixGrantPermission, Object: w.pod.ref}, Fix{Kind: FixLiftAdmission, Object: w.pod.ref}
	permission := "Grant the permission to create pods/eviction"
	if in.terms.deletes || in.terms.timedOut && in.policy.Escalation != NoEscalation {
		permission = "Grant the permission to delete pods"
	}
	switch a.By {
	case byAuthorizer:
		b.remedy(permission+".", grant)
	case byAdmission:
		b.remedy("Meet or lift the admission rule that denies it. No permission is missing.", lift)
	default:
		b.remedy(permission+", or lift the admission rule that denies it.", grant, lift)
	}
	return link{Blocker: b, evident: in.now}
}

// serverRefuses explains a pod by the server's last answer alone.
func serverRefuses(in *inquiry, w wait) link {
	a := w.pod.attempt
	l := link{Blocker: Blocker{Reason: ReasonEvictionFailing, Chain: []Cause{{w.pod.ref, a.describe()}},
		Remedy: "Check the API server, and the admission webhooks on pods and pods/eviction."}}
	if a.Answer == answerOverlap || a.Failures >= failingAfter && a.Answer != answerNamespace {
		l.evident = in.now
	}
	switch {
	case a.Answer == answerFailed && a.RetryAfter > 0:
		l.Remedy = "The API server is throttling this client. Check its load and its priority and fairness settings."
	case a.Answer == answerBudget && strings.Contains(a.Text, "DisruptedPods"):
		l.Reason, l.Remedy = ReasonAbandonedEviction, "Check the disruption controller, which has to clear the budget's status.disruptedPods."
	case a.Answer == answerBudget:
		l.Reason, l.Remedy = ReasonBudgetExhausted, "Check the budget that selects the pod, and the health of its other pods."
	case a.Answer == answerOverlap:
		l.Reason, l.Remedy = ReasonBudgetOverlap, remedyOverlap
	case a.Answer == answerNamespace:
		l.Remedy = "Check why the namespace does not finish deleting, or delete the pod."
		if in.overdue {
			l.Fixes = append([]Fix{{Kind: FixRepair, Object: Ref{Kind: KindNamespace, Name: w.pod.ref.Namespace}}}, in.deletion(w.pod, "")...)
		}
	}
	return l
}
