package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/csi"
)

// How long past its grace period a pod may linger before it is a blocker.
const (
	finalizerPatience   = 5 * time.Second
	terminationPatience = time.Minute
)

// dueToGo returns when a terminating pod should have gone. The kubelet's last
// delete moves deletionTimestamp back, so the containers' end counts too.
func dueToGo(pod *corev1.Pod) time.Time {
	due := pod.DeletionTimestamp.Time
	for i := range pod.Status.ContainerStatuses {
		if t := pod.Status.ContainerStatuses[i].State.Terminated; t != nil && t.FinishedAt.After(due) {
			due = t.FinishedAt.Time
		}
	}
	return due
}

func (p *planner) awaitTermination(pod *podEntry) {
	pod.State = StateTerminating
	obj := pod.Object
	if obj.DeletionTimestamp == nil {
		// The eviction was accepted a moment ago.
		if p.stalled {
			p.report(pod, p.attemptBlocker(pod))
		} else {
			p.moving = true
		}
		return
	}
	due := dueToGo(obj)
	late := p.elapsed(due, finalizerPatience)
	if !late {
		p.moving = true
		if !p.timedOut || due.After(p.now) {
			return
		}
	}

	ready := nodeReady(p.node)
	nodeDown := ready != nil && ready.Status != corev1.ConditionTrue
	b := Blocker{
		Reason: ReasonStuckTerminating,
		Chain:  []Cause{{pod.Pod, "it is still terminating after its grace period"}},
		Remedy: "Check the kubelet, the pod's volumes, and admission webhooks on pod deletion.",
	}
	patience := terminationPatience
	switch {
	case len(obj.Finalizers) > 0 && (!nodeDown || forceDeleted(pod)):
		b.Reason, patience = ReasonFinalizer, finalizerPatience
		b.Chain[0].Detail = "it is held by the finalizer " + strings.Join(slices.Sorted(slices.Values(obj.Finalizers)), ", ")
		b.Remedy = "Have the controller that owns the finalizer finish its work. A drain never removes one."
	case nodeDown:
		b.Chain = append(b.Chain, Cause{RefTo(p.node), fmt.Sprintf("its Ready condition is %s", ready.Status)})
		b.Remedy = "Bring the kubelet back, or once the machine is off, taint the node out-of-service."
	}
	if late {
		p.wait(pod, p.elapsed(due, patience), b)
	} else {
		p.report(pod, b)
	}
}

// findDeadlocks returns the blocker of each pod that a CSI preemption deadlock
// holds. That includes running pods with the same driver: evicting them would
// stop them and free nothing.
func (p *planner) findDeadlocks() map[*podEntry]*Blocker {
	suspect := func(pod *podEntry) bool {
		obj := pod.Object
		return obj.DeletionTimestamp != nil && !isFinished(obj) && len(obj.Spec.Volumes) > 0 &&
			(wasPreempted(obj) || p.now.After(obj.DeletionTimestamp.Time)) && len(csi.Uses(obj, p.snapshot)) > 0
	}
	if p.unreachable || len(p.leaving) == 0 || !slices.ContainsFunc(p.pods, suspect) {
		return nil
	}
	pods, _ := list[*corev1.Pod](p.snapshot, Query{Kind: KindPod, Unscheduled: true})
	for _, pod := range p.pods {
		pods = append(pods, pod.Object)
	}
	node := csi.NodeState{Node: p.node, Pods: pods, Catalog: p.snapshot, Providers: p.policy.Volumes.Providers}

	held := map[*podEntry]*Blocker{}
	for _, d := range node.Deadlocks() {
		b := deadlockBlocker(d)
		for _, pod := range p.leaving {
			needsDriver := slices.ContainsFunc(csi.Uses(pod.Object, p.snapshot), func(u csi.Use) bool {
				return slices.Contains(d.Drivers, u.Driver)
			})
			if held[pod] == nil && (slices.Contains(d.Victims, pod.Object) || needsDriver && !isFinished(pod.Object)) {
				held[pod] = b
			}
		}
	}
	return held
}

func deadlockBlocker(d csi.Deadlock) *Blocker {
	drivers := strings.Join(d.Drivers, ", ")
	b := &Blocker{Reason: ReasonCSIDeadlock,
		Remedy: "Make room for the plugin by evicting pods that do not need its driver, as drainctl csi --fix does."}
	for _, victim := range d.Victims {
		b.Chain = append(b.Chain, Cause{RefTo(victim), "it cannot unmount without the node plugin of " + drivers})
	}
	var missing []string
	for name, quantity := range d.Missing {
		missing = append(missing, string(name)+" "+quantity.String())
	}
	slices.Sort(missing)
	b.Chain = append(b.Chain, Cause{RefTo(d.Plugin),
		"the node plugin of " + drivers + " cannot start: it lacks " + strings.Join(missing, ", ")})
	return b
}
