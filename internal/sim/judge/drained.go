package judge

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

// checkDrained checks G6 against what was truly on the node at the Step's last live read.
func (r *runner) checkDrained(plan drain.Plan) {
	t := r.t
	if plan.Outcome != drain.Drained {
		return
	}
	if !r.listedShut {
		t.fail(G6, "Drained rests on no live read made after the cordon")
		return
	}
	var staying []*corev1.Pod
	for _, pod := range r.listed {
		i := slices.IndexFunc(plan.Pods, func(p drain.PodPlan) bool { return p.Pod.UID == pod.UID })
		if i < 0 {
			t.fail(G6, "Drained, yet pod %s is on the node and not listed", pod.Name)
			return
		}
		if !t.mayStay(pod, plan.Pods[i]) {
			t.fail(G6, "Drained, yet pod %s had to go; it is listed as %s", pod.Name, plan.Pods[i].State)
		}
		if !sim.Finished(pod) {
			staying = append(staying, pod)
		}
	}
	if t.policy.Volumes.SkipDetachWait {
		return
	}
	for _, pv := range t.attachedVolumes() {
		if !slices.Contains(r.attachedAtStart, pv) || t.usedBy(pv, staying) || t.usedBy(pv, t.PodsOn(worlds.Node)) {
			continue
		}
		listed := slices.ContainsFunc(plan.Volumes, func(v drain.VolumePlan) bool {
			return v.Left && (v.Name == pv.Name || v.Name == string(sim.UniqueName(pv)))
		})
		if !listed {
			t.fail(G6, "Drained, yet volume %s is attached and not listed", pv.Name)
		} else if !t.givenUp() && !t.waitedOut(pv) && !r.faulted {
			t.fail(G6, "Drained, yet the wait for volume %s has not run out", pv.Name)
		}
	}
}

// mayStay reports whether the model bears out the state in which a pod is listed.
func (t *trial) mayStay(pod *corev1.Pod, listed drain.PodPlan) bool {
	switch listed.State {
	case drain.StateSkipped:
		return listed.Verdict.Decision == drain.Skip && (t.subject.Policy != nil || t.maySkip(pod))
	case drain.StateCompleted:
		return sim.Finished(pod)
	case drain.StateAbandoned:
		return t.givenUp()
	case drain.StateLeft:
		return !t.always[pod.UID] && !t.policy.Allowance.Block || isPlugin(pod)
	}
	return false
}

// maySkip reports whether the generated policy has any reason to skip a pod.
func (t *trial) maySkip(pod *corev1.Pod) bool {
	w, _ := t.world.WorkloadOf(pod)
	return w.Rule.Decision == string(drain.Skip) || w.Rule.Flaps || w.Kind == worlds.Mirror ||
		ofDaemonSet(pod) ||
		pod.DeletionTimestamp != nil && t.world.Policy.SkipLongTerminating
}
