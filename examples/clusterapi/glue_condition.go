package main

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

var deletingReasons = map[lifecycle.Phase]string{
	lifecycle.PhasePreDrainHooks:     clusterv1.MachineDeletingWaitingForPreDrainHookReason,
	lifecycle.PhaseCordon:            clusterv1.MachineDeletingDrainingNodeReason,
	lifecycle.PhaseDrain:             clusterv1.MachineDeletingDrainingNodeReason,
	lifecycle.PhaseVolumeWait:        clusterv1.MachineDeletingWaitingForVolumeDetachReason,
	lifecycle.PhasePreTerminateHooks: clusterv1.MachineDeletingWaitingForPreTerminateHookReason,
	lifecycle.PhaseDeleteInstance:    clusterv1.MachineDeletingWaitingForInfrastructureDeletionReason,
	lifecycle.PhaseDeleteNode:        clusterv1.MachineDeletingDeletingNodeReason,
	lifecycle.PhaseReleaseFinalizer:  clusterv1.MachineDeletingDeletingNodeReason,
	lifecycle.PhaseDone:              clusterv1.MachineDeletingDeletionCompletedReason,
}

// setDeleting also fills status.deletion, which cluster-api reads with the condition.
func setDeleting(m *clusterv1.Machine, result reconciler.DeletionResult, err error) {
	message := result.Plan.Message
	if err != nil {
		message = cmp.Or(message, "the deletion cannot go on") + "; see the controller's log for the error"
	}
	if result.Plan.Phase == lifecycle.PhaseDrain && result.Drain != nil {
		message += delayPhrases(result.Drain)
	}
	meta.SetStatusCondition(&m.Status.Conditions, metav1.Condition{
		Type: clusterv1.MachineDeletingCondition, Status: metav1.ConditionTrue, ObservedGeneration: m.Generation,
		Reason: cmp.Or(deletingReasons[result.Plan.Phase], clusterv1.MachineDeletingInternalErrorReason), Message: message,
	})
	if result.Plan.Phase == "" {
		return // The stored state could not be read.
	}
	started := map[lifecycle.Phase]metav1.Time{}
	for _, p := range result.Plan.State.Phases() {
		started[p.Phase] = metav1.NewTime(p.Started.Truncate(time.Second))
	}
	m.Status.Deletion = &clusterv1.MachineDeletionStatus{
		WaitForPreDrainHookStartTime: started[lifecycle.PhasePreDrainHooks], NodeDrainStartTime: started[lifecycle.PhaseDrain],
		WaitForNodeVolumeDetachStartTime: started[lifecycle.PhaseVolumeWait], WaitForPreTerminateHookStartTime: started[lifecycle.PhasePreTerminateHooks],
	}
}

// delayPhrases adds the substrings by which the status code of Machines,
// MachineSets, MachineDeployments and KubeadmControlPlanes explains a slow drain.
func delayPhrases(plan *drain.Plan) (phrases string) {
	add := func(phrase string, applies bool) {
		if applies {
			phrases += "\n* " + phrase
		}
	}
	add("Some Pods: deletionTimestamp set, but still not removed from the Node", slices.ContainsFunc(plan.Pods, func(p drain.PodPlan) bool {
		return !p.State.Stays() && (p.State == drain.StateTerminating || p.Object.DeletionTimestamp != nil)
	}))
	add("Some Pods: waiting for completion", slices.ContainsFunc(plan.Pods, func(p drain.PodPlan) bool {
		return !p.State.Stays() && p.State != drain.StateWaiting && p.Verdict.Decision == drain.WaitCompleted
	}))
	// A budget that could not be read shows only as a blocker.
	add("Some Pods: cannot evict pod as it would violate the pod's disruption budget.",
		slices.ContainsFunc(plan.Pods, func(p drain.PodPlan) bool { return !p.State.Stays() && p.Budget != "" }) ||
			slices.ContainsFunc(plan.Blockers, func(b drain.Blocker) bool { return b.Reason == drain.ReasonBudgetExhausted }))
	add("Some Pods: failed to evict Pod", slices.ContainsFunc(plan.Blockers, func(b drain.Blocker) bool {
		return b.Reason == drain.ReasonEvictionFailing || b.Reason == drain.ReasonBudgetOverlap
	}))
	return phrases
}
