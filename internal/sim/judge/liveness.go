package judge

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

// stallSlack covers a host that is late to see a move, and timers that are
// stored late.
const stallSlack = 30 * time.Second

// checkLiveness checks G2 on one plan.
func (t *trial) checkLiveness(plan drain.Plan) {
	if plan.Outcome != drain.Drained && plan.Outcome != drain.TimedOut && plan.RequeueAfter <= 0 {
		t.fail(G2, "the plan is %s and asks for no further Step", plan.Outcome)
	}
	if plan.Outcome == drain.Blocked && len(plan.Blockers) == 0 {
		t.fail(G2, "the plan is Blocked and names no blocker")
	}
	if plan.Outcome == drain.TimedOut && !t.mayBePastDeadline(t.Now) {
		t.fail(G3, "the plan is TimedOut before its deadline")
	}
	waiting := plan.Outcome == drain.Progressing || plan.Outcome == drain.TimedOut && !plan.Final()
	if !waiting || t.world.Host.Amnesia || t.frozen != nil {
		return
	}
	if t.givenUp() && !t.gaveUp {
		t.gaveUp = true
		t.stir(false)
	}
	// Which volumes count depends on verdicts, and G2 speaks of settled ones.
	if t.flaps() && t.stirred.Before(worlds.Settled) && !t.Now.Before(worlds.Settled) {
		t.stirred = worlds.Settled
	}
	firstTry := slices.ContainsFunc(plan.Actions, func(a drain.Action) bool { return !a.Probe && !t.tried[a.Pod.UID] })
	// The stall clock runs from the first Step that saw the last change, and
	// is stored by the one after.
	if t.watchedSince.Before(t.stirred) {
		t.watchedSince, t.stepsWatched = t.Now, 0
	}
	if t.stepsWatched++; t.stepsWatched <= 2 || t.Now.Sub(t.stirred) < stallSlack {
		t.watchedSince = t.Now
	}
	withinGrace := slices.ContainsFunc(t.PodsOn(worlds.Node), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && t.Now.Sub(pod.DeletionTimestamp.Time) < stallSlack
	})
	if t.Now.Sub(t.watchedSince) > t.stallAfter() && !withinGrace && !firstTry {
		t.fail(G2, "nothing has moved for %v and the plan is still %s", t.Now.Sub(t.stirred).Round(time.Second), plan.Outcome)
	}
}

// mayBePastDeadline allows for the earliest moment at which the drain can have started.
func (t *trial) mayBePastDeadline(now time.Time) bool {
	p := t.policy
	return !p.Deadline.IsZero() && !now.Before(p.Deadline) || p.Timeout > 0 && now.Sub(worlds.Start) >= p.Timeout
}

// checkRest checks G3 on a drain that has stopped moving: the model must show
// a reason, and no pod may stay that nothing holds.
func (t *trial) checkRest(plan drain.Plan) {
	var leaving []drain.PodPlan
	var staying []*corev1.Pod
	for _, pod := range plan.Pods {
		if pod.State.Stays() {
			if !sim.Finished(pod.Object) {
				staying = append(staying, pod.Object)
			}
		} else {
			leaving = append(leaving, pod)
		}
	}
	waits := t.waitsAmong(leaving)
	excused := hasCycle(waits) || t.hasDeadlockedPlugin()
	lowest, refused := int32(drain.OrderLast), false
	for _, pod := range leaving {
		excused = excused || t.isStuck(pod)
		if pod.Verdict.Decision == drain.Refuse {
			refused = true
		} else {
			lowest = min(lowest, pod.Verdict.Order)
		}
	}
	patient := max(t.detachTimeout(), t.policy.Volumes.ReattachTimeout) > restAfter/4
	for _, pv := range t.attachedVolumes() {
		excused = excused || patient && (!t.usedBy(pv, staying) || t.world.Host.Forbidden == "PersistentVolumeClaim") && !t.policy.Volumes.SkipDetachWait
	}
	if !excused && (!patient || !t.policy.Volumes.Serial) {
		t.fail(G3, "the drain rests as %s, though nothing in the cluster holds it", plan.Outcome)
	}

	if plan.Outcome == drain.TimedOut || refused && t.policy.HoldOnRefusal || t.policy.OrderWebhooks {
		return
	}
	for _, pod := range leaving {
		needsStorage := len(t.VolumesOf(pod.Object)) > 0 || isProvider(pod.Object) || patient && len(t.policy.Dependencies) > 0
		if !t.isStuck(pod) && !needsStorage && len(waits[pod.Pod.Name]) == 0 && pod.Verdict.Order == lowest {
			t.fail(G3, "pod %s is still there, though nothing holds it", pod.Pod.Name)
		}
	}
}

func onlyVolumesRemain(plan drain.Plan) bool {
	return !slices.ContainsFunc(plan.Pods, func(pod drain.PodPlan) bool { return !pod.State.Stays() })
}

// isStuck reports whether a pod cannot go, for a reason of its own.
func (t *trial) isStuck(pod drain.PodPlan) bool {
	obj := t.current(pod.Object)
	switch {
	case obj == nil:
		return false
	case pod.Verdict.Decision == drain.Refuse, obj.DeletionTimestamp != nil, t.denial(obj) != nil:
		return true
	case t.policy.Allowance.Block && !t.always[obj.UID]:
		return true
	case pod.Verdict.Decision == drain.WaitCompleted:
		return !sim.Finished(obj)
	}
	return !t.policy.DisableEviction && t.refuses(obj)
}

// refuses asks the model whether it would refuse to evict a pod.
func (t *trial) refuses(pod *corev1.Pod) bool {
	return t.Evict(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}) != nil
}

func (t *trial) hasDeadlockedPlugin() bool {
	waiting := slices.ContainsFunc(t.Pods, func(pod *corev1.Pod) bool { return isPlugin(pod) && pod.Spec.NodeName == "" })
	return waiting && slices.ContainsFunc(t.PodsOn(worlds.Node), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && !sim.Finished(pod) && len(t.VolumesOf(pod)) > 0
	})
}

func (t *trial) context() drain.Context {
	var objects []runtime.Object
	for _, kind := range []string{"Node", "Namespace", "Pod", "DaemonSet", "PodDisruptionBudget", "PersistentVolumeClaim", "PersistentVolume"} {
		objects = append(objects, t.List(kind, "")...)
	}
	if t.subject.Policy != nil {
		t.keepCopies(objects)
	}
	return drain.Context{Now: t.Now, Node: t.node(), Snapshot: drain.NewSnapshot(objects...)}
}

// declared returns the dependencies that the policy's own sources state.
func (t *trial) declared(pods []*corev1.Pod) []drain.Dependency {
	var all []drain.Dependency
	for _, source := range t.policy.Dependencies {
		all = append(all, source.Dependencies(pods, t.context())...)
	}
	for i := range all {
		all[i].Until = cmp.Or(all[i].Until, drain.UntilGone)
	}
	return all
}

// waitsAmong returns, by name, which of the pods each one has to outlast.
func (t *trial) waitsAmong(pods []drain.PodPlan) map[string][]string {
	waits := map[string][]string{}
	declared := t.declared(t.PodsOn(worlds.Node))
	for _, pod := range pods {
		for _, other := range pods {
			serves := isProvider(pod.Object) && len(t.VolumesOf(other.Object)) > 0 && !t.policy.Waive.ProviderOrder
			if pod.Pod != other.Pod && (serves || slices.ContainsFunc(declared, func(d drain.Dependency) bool {
				return d.Pod.Name == pod.Pod.Name && d.After.Name == other.Pod.Name
			})) {
				waits[pod.Pod.Name] = append(waits[pod.Pod.Name], other.Pod.Name)
			}
		}
	}
	return waits
}

// hasCycle peels off the pods that wait for nothing until none is left or none can be.
func hasCycle(waits map[string][]string) bool {
	done := map[string]bool{}
	free := func(name string) bool { return done[name] || len(waits[name]) == 0 }
	for range len(waits) {
		for name, others := range waits {
			done[name] = !slices.ContainsFunc(others, func(other string) bool { return !free(other) })
		}
	}
	for name := range waits {
		if !done[name] {
			return true
		}
	}
	return false
}
