package judge

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim"
)

// checkListing checks G4 on what a plan says beside its blockers.
func (v *view) checkListing(plan drain.Plan) {
	t := v.t
	for _, listed := range plan.Pods {
		if pod := v.find(listed.Pod.UID); pod == nil {
			t.fail(G4, "pod %s is listed, and is not on the node", listed.Pod.Name)
		} else if lie := v.untruthOfPod(plan, listed, pod); lie != "" {
			t.fail(G4, "the plan is wrong about pod %s: %s", pod.Name, lie)
		}
	}
	attached := v.attached()
	for _, listed := range plan.Volumes {
		i := slices.IndexFunc(v.Volumes, func(pv *corev1.PersistentVolume) bool { return isNamed(pv, listed.Name) })
		switch {
		case i < 0 || !slices.Contains(attached, v.Volumes[i]):
			t.fail(G4, "volume %s is listed, and is not attached", listed.Name)
		case listed.Left && !v.givenUp && !t.waitedOut(v.Volumes[i]):
			t.fail(t.blame(G6, true), "volume %s is left before the wait for it has run out", listed.Name)
		}
	}
	for _, q := range plan.Unread {
		if !t.forbids(q.Kind) {
			t.fail(G4, "the plan lacks %v, which the host can read", q)
		}
	}
	if len(plan.Volumes) == 0 && len(v.detaching(surely)) > 0 && !v.hasLeaving(possibly) {
		t.fail(G4, "the plan lists no volume, though it waits for one")
	}
}

func isNamed(pv *corev1.PersistentVolume, name string) bool {
	return name == pv.Name || name == string(sim.UniqueName(pv))
}

func (v *view) untruthOfPod(plan drain.Plan, listed drain.PodPlan, pod *resident) string {
	warned := func(kind drain.WarningKind) bool {
		return slices.ContainsFunc(plan.Warnings, func(w drain.Warning) bool { return w.Kind == kind && w.Object == listed.Pod })
	}
	waitsFor := func(w wait) bool {
		return slices.ContainsFunc(listed.WaitsFor, func(d drain.Dependency) bool { return d.After.UID == w.on.UID })
	}
	isBackend := func(c certainty) bool {
		backends := v.lastBackends(c)
		return slices.Contains(backends, pod) && (c == possibly || len(backends) == 1)
	}
	sure := pod.removable(surely) && !pod.going
	switch {
	case !v.givesRule(pod, listed.Verdict.Rule):
		return "its verdict is not that of the rule " + listed.Verdict.Rule
	case sure && listed.Order < pod.turn(surely), listed.Order > pod.turn(possibly):
		return "it does not go at that order"
	case warned(drain.WarningOrderOverridden) != (listed.Order != pod.order):
		return "a warning must say just when its order is overridden"
	case isBackend(surely) && !warned(drain.WarningLastWebhookBackend), warned(drain.WarningLastWebhookBackend) && !isBackend(possibly):
		return "a warning must say just when it is a webhook's last backend"
	case sure && slices.ContainsFunc(pod.waits[surely], func(w wait) bool { return !waitsFor(w) }):
		return "it waits for a pod that is not named"
	case slices.ContainsFunc(listed.WaitsFor, func(d drain.Dependency) bool {
		return !slices.ContainsFunc(pod.waits[possibly], func(w wait) bool { return w.on.UID == d.After.UID })
	}):
		return "it does not wait for all that are named"
	case listed.Budget != "" && !slices.ContainsFunc(v.budgetsOf(pod.Pod), func(b *policyv1.PodDisruptionBudget) bool { return b.Name == listed.Budget }):
		return "budget " + listed.Budget + " does not select it"
	case listed.Budget == "" && v.isFree(pod) && v.looksClosed(pod) && v.t.policy.Escalation == drain.NoEscalation:
		return "its closed budget is not named"
	case listed.Detail == "" && (listed.State == drain.StateWaiting || listed.State == drain.StateBlocked || listed.State == drain.StateLeft):
		return "it does not say why it is " + string(listed.State)
	}
	return ""
}
