package judge

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

// removal is an accepted eviction or delete, kept until the Step's plan tells
// which of the other pods were meant to stay.
type removal struct {
	pod *corev1.Pod
	// others were on the node both when the Step read it and at the removal.
	others    []*corev1.Pod
	escalated bool
}

// checkRequest checks G5 on a request, before the server sees it.
func (r *runner) checkRequest(kind drain.ActionKind, name string, opts metav1.DeleteOptions) {
	t, p := r.t, r.t.policy
	if opts.Preconditions == nil || opts.Preconditions.UID == nil {
		t.fail(G5, "the removal of pod %s pins no UID", name)
	}
	forces := p.Escalation == drain.ForceDeleteAtDeadline && t.mayBePastDeadline(t.Now)
	deletes := p.DisableEviction || p.Unreachable.DisableEviction && t.givenUp()
	if kind == drain.ActionDelete && !deletes && !forces && p.Escalation != drain.DeleteInTime {
		t.fail(G5, "pod %s is deleted, and the policy does not say so", name)
	}
	if kind == drain.ActionDelete && !deletes && p.Escalation == drain.DeleteInTime && t.hasTimeToSpare(name) {
		t.fail(G5, "pod %s is deleted while there is still time to evict it", name)
	}
	isZero := func(grace *int64) bool { return grace != nil && *grace == 0 }
	if isZero(opts.GracePeriodSeconds) && !forces && !isZero(p.GraceSeconds) && (!isZero(p.Unreachable.GraceSeconds) || !t.givenUp()) {
		if pod := t.Pods.Get(worlds.Namespace, name); pod == nil || !isZero(pod.Spec.TerminationGracePeriodSeconds) {
			t.fail(G5, "pod %s gets no grace, and the policy does not say so", name)
		}
	}
	if kind == drain.ActionEvict && !t.deadline.IsZero() && !t.Now.Before(t.deadline) {
		t.fail(G5, "pod %s is evicted after the deadline", name)
	}
}

// hasTimeToSpare reports whether a pod's whole grace period would end well
// before the deadline. One with volumes must also leave time for its providers.
func (t *trial) hasTimeToSpare(name string) bool {
	pod := t.Pods.Get(worlds.Namespace, name)
	if pod == nil || len(pod.Spec.Volumes) > 0 || t.subject.Policy != nil {
		return false
	}
	grace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return !t.mayBePastDeadline(t.Now.Add(time.Duration(grace+2) * time.Second))
}

// checkRemoval checks G5 on a removal that the server accepted.
func (r *runner) checkRemoval(pod *corev1.Pod, kind drain.ActionKind) {
	t := r.t
	if pod.Spec.NodeName != worlds.Node || !slices.ContainsFunc(r.listed, func(p *corev1.Pod) bool { return p.UID == pod.UID }) {
		t.fail(G5, "pod %s is removed, and this Step never read it on the node", pod.Name)
	}
	if !t.isShut() {
		t.fail(G5, "pod %s is removed before the cordon", pod.Name)
	}
	if why := t.protection(pod); why != "" {
		t.fail(G5, "pod %s is removed, though %s", pod.Name, why)
	}

	var others []*corev1.Pod
	for _, other := range r.listed {
		if now := t.current(other); now != nil && other.UID != pod.UID {
			others = append(others, now)
		}
	}
	escalated := kind == drain.ActionDelete && t.policy.Escalation != drain.NoEscalation
	r.removals = append(r.removals, removal{pod, others, escalated})
	if !isProvider(pod) || !sim.Active(pod) || t.policy.Waive.ProviderOrder {
		return
	}
	for _, user := range others {
		if isPlugin(pod) && !sim.Finished(user) && len(t.VolumesOf(user)) > 0 {
			t.fail(G5, "plugin %s is removed while pod %s uses its driver", pod.Name, user.Name)
		}
	}
	if escalated || t.policy.Volumes.SkipDetachWait || t.givenUp() || t.frozen != nil {
		return
	}
	for _, pv := range t.attachedVolumes() {
		if slices.Contains(r.attachedAtStart, pv) && !t.usedBy(pv, r.listed) && !t.usedBy(pv, t.PodsOn(worlds.Node)) && !t.waitedOut(pv) {
			t.fail(G5, "provider %s is removed while volume %s is still attached", pod.Name, pv.Name)
		}
	}
}

// protection returns why the world's description forbids removing a pod.
func (t *trial) protection(pod *corev1.Pod) string {
	w, _ := t.world.WorkloadOf(pod)
	decision := drain.Decision(w.Rule.Decision)
	switch {
	case w.Kind == worlds.Mirror:
		return "it is a mirror pod"
	case t.subject.Policy != nil:
	case decision == drain.Skip || decision == drain.Refuse:
		return "its filter says " + string(decision)
	case decision == drain.WaitCompleted && t.policy.Escalation == drain.NoEscalation:
		return "it is to be awaited"
	case decision != drain.NoOpinion || !sim.Active(pod):
	case w.Kind == worlds.Bare && !t.policy.EvictUnmanaged:
		return "nothing would replace it"
	case w.EmptyDir && !t.policy.EvictLocalStorage:
		return "it has local data"
	}
	return ""
}

// checkRemovals checks that each removal of a Step came in its turn.
func (r *runner) checkRemovals(plan drain.Plan) {
	t := r.t
	if r.faulted || !r.main || t.flaps() && t.Now.Before(worlds.Settled) && t.subject.Policy == nil {
		return
	}
	// The plan is made after the removals, and a user's verdict may turn in between.
	if t.subject.Policy != nil && t.Now.After(r.began) {
		return
	}
	planOf := func(pod *corev1.Pod) drain.PodPlan {
		if i := slices.IndexFunc(plan.Pods, func(p drain.PodPlan) bool { return p.Pod.UID == pod.UID }); i >= 0 {
			return plan.Pods[i]
		}
		return drain.PodPlan{State: drain.StateSkipped}
	}
	for _, rm := range r.removals {
		name, verdict := rm.pod.Name, planOf(rm.pod).Verdict
		// A plan that was read after the removal may judge the pod by it.
		if planOf(rm.pod).Object == rm.pod && (verdict.Decision == drain.Skip || verdict.Decision == drain.Refuse) {
			t.fail(G5, "pod %s is removed, though its verdict is %s", name, verdict.Decision)
		}
		// A pod that went at once may be missing from the plan, and has no verdict then.
		w, _ := t.world.WorkloadOf(rm.pod)
		if t.subject.Policy == nil && verdict.Decision != drain.NoOpinion && int(verdict.Order) != w.Rule.Order {
			t.fail(G5, "pod %s is removed at order %d, and the policy says %d", name, verdict.Order, w.Rule.Order)
		}
		var declared []drain.Dependency
		if len(t.policy.Dependencies) > 0 {
			declared = t.declared(r.listed)
		}
		for _, other := range rm.others {
			op := planOf(other)
			if op.State.Stays() {
				continue
			}
			if t.policy.HoldOnRefusal && op.Verdict.Decision == drain.Refuse {
				t.fail(G5, "pod %s is removed while %s is refused", name, other.Name)
			}
			if isProvider(rm.pod) && sim.Active(rm.pod) && len(t.VolumesOf(other)) > 0 && !t.policy.Waive.ProviderOrder {
				t.fail(G5, "provider %s is removed before its user %s", name, other.Name)
			}
			if rm.escalated || t.givenUp() {
				continue
			}
			for _, d := range declared {
				if d.Pod.Name == name && d.After.Name == other.Name && (d.Until != drain.UntilEvicted || other.DeletionTimestamp == nil) {
					t.fail(G5, "pod %s is removed before %s is %s", name, other.Name, d.Until)
				}
			}
			if t.policy.Volumes.Serial && !sim.Finished(rm.pod) && !sim.Finished(other) && t.removed[other.UID] &&
				len(t.VolumesOf(rm.pod)) > 0 && len(t.VolumesOf(other)) > 0 && t.policy.Escalation == drain.NoEscalation {
				t.fail(G5, "volume pods %s and %s go at the same time", name, other.Name)
			}
			independent := len(declared) == 0 && !t.policy.OrderWebhooks && !isProvider(other)
			if independent && op.Verdict.Decision != drain.Refuse && op.State != drain.StateBlocked && op.Verdict.Order < verdict.Order {
				t.fail(G5, "pod %s is removed before %s, which has a lower order", name, other.Name)
			}
		}
	}
}
