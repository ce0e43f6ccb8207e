package drain

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/internal/pdb"
	"github.com/drainkit/drainkit/internal/podinfo"
)

const (
	// maxCauses bounds the pods that one chain names.
	maxCauses = 5
	// startPatience is how long a pod that we did not displace may take to start.
	startPatience = 10 * time.Second
)

// hasDisplacedPeer reports whether a pod of the same workload has left this
// node during the drain, so that a replacement is to be expected.
func (in *inquiry) hasDisplacedPeer(pod *resident) bool {
	w := workloadKey(pod.obj)
	return in.progress.Workloads[w][admitted] > in.present()[w]
}

// replicasAndOtherDrains puts a drain that holds the missing replicas before
// their own cause. That reads other nodes, so only if it will be reported.
func replicasAndOtherDrains(in *inquiry, w wait) link {
	w.kind = waitReplicas
	l := in.follow(w)
	if !in.reports(l) {
		return l
	}
	switch l.Reason {
	case "", ReasonUnschedulable, ReasonUnhealthyPods, ReasonReplicaTerminating:
	default:
		return l // No end of another drain would lift it.
	}
	other := otherDrain(in, w.pod, in.snapshot.members(w.budget))
	if other == nil {
		return l
	}
	const remedy = "Abort one of the drains and uncordon its node, or make room for the displaced pods elsewhere."
	switch l.Reason {
	case ReasonUnschedulable:
		l.remedy(remedy, append(l.Fixes, commandFix(FixUncordon, RefTo(other), "Stop its drain first, or that closes the node again.", "uncordon"))...)
	case "":
		l.remedy("Wait for the other drain's pod to stop and be replaced.", Fix{Kind: FixWait, Object: RefTo(other)})
	}
	l.Reason, l.Chain = ReasonOtherDrain, slices.Insert(l.Chain, 0, Cause{RefTo(other), "its drain holds the budget"})
	return l
}

// otherDrain returns a cordoned node that a pod of the budget is leaving, or
// whose unfinished drain began with a pod of the same workload.
func otherDrain(in *inquiry, pod *resident, m *membership) *corev1.Node {
	displacedThere := len(m.unschedulable) > 0 && !in.hasDisplacedPeer(pod)
	if !displacedThere && !slices.ContainsFunc(m.terminating, func(member *corev1.Pod) bool { return !in.isHere(member) }) {
		return nil // No node could be the answer, so none is read.
	}
	nodes, _ := list[*corev1.Node](in.snapshot, Query{Kind: KindNode, Cordoned: true})
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Name == in.node.Name })
	for _, node := range nodes {
		if slices.ContainsFunc(m.terminating, func(member *corev1.Pod) bool { return member.Spec.NodeName == node.Name }) {
			return node
		}
	}
	if !displacedThere {
		return nil
	}
	for _, node := range nodes {
		var other Progress
		if json.Unmarshal([]byte(node.Annotations[ProgressAnnotation]), &other) != nil {
			continue
		}
		if s := other.forNode(node).s; !s.Finished && s.Workloads[workloadKey(pod.obj)][admitted] > 0 {
			return node
		}
	}
	return nil
}

func blame(pods []*corev1.Pod, describe func(*corev1.Pod) string) (chain []Cause) {
	for _, pod := range pods[:min(len(pods), maxCauses)] {
		chain = append(chain, Cause{RefTo(pod), describe(pod)})
	}
	return chain
}

func replicasUnschedulable(in *inquiry, w wait) link {
	pods := in.snapshot.members(w.budget).unschedulable
	if len(pods) == 0 {
		return link{}
	}
	b := Blocker{Reason: ReasonUnschedulable, Chain: blame(pods, whyUnready)}
	last := pods[len(b.Chain)-1]
	b.remedy("Add or uncordon a node that fits the Pending pod, or relax its constraints.", Fix{Kind: FixAddCapacity, Object: RefTo(last)})
	if strings.Contains(strings.ToLower(podinfo.Condition(last, corev1.PodScheduled).Message), "volume") {
		claimsHold(in, &b, last, volumePinned)
	}
	return link{evident: in.now, Blocker: b}
}

func replicasGated(in *inquiry, w wait) link {
	pods := in.snapshot.members(w.budget).gated
	if len(pods) == 0 {
		return link{}
	}
	pod := slices.MinFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	b := Blocker{Reason: ReasonGated, Chain: blame(pods, whyUnready)}
	b.remedy("Have the controller that owns the scheduling gate admit the pod.", Fix{Kind: FixRepair, Object: RefTo(pod)},
		patchFix(FixRemoveGates, RefTo(pod), `{"spec":{"schedulingGates":null}}`, "It skips whatever the gate's controller checks, such as a quota."))
	return link{evident: after(pod.CreationTimestamp.Time, startPatience), Blocker: b}
}

func replicasUnhealthy(in *inquiry, w wait) (l link) {
	pods := in.snapshot.members(w.budget).unhealthy
	// A pod that was evicted a moment ago needs no repair.
	evicted := func(pod *corev1.Pod) bool {
		return in.isHere(pod) && in.progress.Attempts[podKey(RefTo(pod))].Answer == answerAccepted
	}
	if slices.ContainsFunc(pods, evicted) {
		pods = slices.DeleteFunc(slices.Clone(pods), evicted)
	}
	if len(pods) == 0 {
		return link{}
	}
	displaced := in.hasDisplacedPeer(w.pod)
	for _, pod := range pods {
		l.evident = earliest(l.evident, in.unhealthyFrom(pod, displaced))
	}
	l.Blocker = Blocker{Reason: ReasonUnhealthyPods, Chain: blame(pods, whyUnready), Remedy: "Repair the unhealthy pods."}
	if !in.reports(l) {
		return l
	}
	last := pods[len(l.Chain)-1]
	if b, found := onDeadNode(in, pods, whyUnready); found {
		l.Blocker = b
	} else if last.Status.Phase == corev1.PodPending && last.Spec.NodeName != "" && podinfo.Failing(last) == "" && !podinfo.RunsContainers(last) {
		claimsHold(in, &l.Blocker, last, volumeUnattached, driverUnregistered)
	}
	in.gaps(w, func(sts *appsv1.StatefulSet, missing string, awaited *corev1.Pod) {
		if awaited != nil {
			l.Chain = slices.Insert(l.Chain, 0, Cause{RefTo(sts), "under OrderedReady it creates " + missing + " only once " + awaited.Name + " is Ready"})
		}
	})
	// The policy frees only the unhealthy pods themselves, and the server never holds a Pending one.
	if !pdb.AllowsUnhealthy(w.budget) && operatorOf(w.budget, w.pod.obj) == (Ref{}) &&
		slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return in.isHere(pod) && !pdb.Exempt(pod) }) {
		l.remedy(l.Remedy+" Setting unhealthyPodEvictionPolicy: AlwaysAllow on the budget lets unhealthy pods be evicted.",
			append([]Fix{allowUnhealthy(w.budget)}, l.Fixes...)...)
	}
	return l
}

// whyUnready says how far a replica has come.
func whyUnready(pod *corev1.Pod) string {
	scheduled := podinfo.Condition(pod, corev1.PodScheduled)
	switch {
	case len(pod.Spec.SchedulingGates) > 0:
		var gates []string
		for _, gate := range pod.Spec.SchedulingGates {
			gates = append(gates, gate.Name)
		}
		return "it is held by the scheduling gate " + clip(strings.Join(gates, ", "), maxAnswerText)
	case unschedulable(pod):
		return "it cannot be scheduled: " + clip(cmp.Or(scheduled.Message, scheduled.Reason), maxAnswerText)
	case pod.Spec.NodeName == "" && scheduled.Type == "":
		return "it is not Ready: the scheduler " + clip(cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName), maxAnswerText) + " has not looked at it"
	}
	if why := cmp.Or(podinfo.Failing(pod), whyStalled(pod)); why != "" {
		return "it is not Ready: " + clip(why, maxAnswerText)
	}
	return "it is not Ready"
}

// whyStalled names what keeps a pod unready that no container's failure explains.
func whyStalled(pod *corev1.Pod) string {
	for _, c := range pod.Status.InitContainerStatuses {
		if c.State.Running != nil && podinfo.Condition(pod, corev1.PodInitialized).Status == corev1.ConditionFalse {
			return "its init container " + c.Name + " has not finished"
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		if end := c.State.Terminated; end != nil && end.Reason != "" {
			return "its container " + c.Name + " has ended: " + end.Reason
		} else if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		}
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if podinfo.Condition(pod, gate.ConditionType).Status != corev1.ConditionTrue && podinfo.Condition(pod, corev1.ContainersReady).Status != corev1.ConditionFalse {
			return "its readiness gate " + string(gate.ConditionType) + " is not met"
		}
	}
	return ""
}

// unhealthyFrom gives the replacement of a pod that we displaced time to start.
func (in *inquiry) unhealthyFrom(pod *corev1.Pod, displaced bool) time.Time {
	since := podinfo.ReadySince(pod)
	if bound := podinfo.Condition(pod, corev1.PodScheduled); bound.Status == corev1.ConditionTrue && bound.LastTransitionTime.After(since) {
		since = bound.LastTransitionTime.Time
	}
	switch {
	case podinfo.Failing(pod) != "", !displaced && pod.Status.Phase == corev1.PodRunning:
		return in.now
	case displaced:
		return after(since, in.policy.StallAfter)
	}
	return after(since, startPatience)
}

// replicasLinger finds replicas on other nodes that are overdue, and whose replacements wait for them.
func replicasLinger(in *inquiry, w wait) (l link) {
	var pods []*corev1.Pod
	for _, pod := range in.snapshot.members(w.budget).unreplaced {
		if due := after(dueToGo(pod), terminationPatience); !in.isHere(pod) {
			if l.evident = earliest(l.evident, due); in.isEvident(due) {
				pods = append(pods, pod)
			}
		}
	}
	if len(pods) == 0 {
		return l
	}
	b, found := onDeadNode(in, pods, func(*corev1.Pod) string { return detailStuck })
	switch pod := pods[0]; {
	case found:
	case len(pod.Finalizers) > 0 && !podinfo.RunsContainers(pod):
		b = Blocker{Reason: ReasonReplicaTerminating, Chain: []Cause{{RefTo(pod), clip(finalizersOf(pod), maxAnswerText)}}, Remedy: remedyFinalizer}
	default:
		b = Blocker{Reason: ReasonReplicaTerminating, Chain: []Cause{{RefTo(pod), detailStuck + ", on node " + pod.Spec.NodeName}}, Remedy: remedyStuck}
		if node, _ := in.snapshot.Node(pod.Spec.NodeName); node != nil {
			nodeAils(&b, node)
		}
	}
	l.Blocker = b
	return l
}

func replicasTerminating(in *inquiry, w wait) link {
	return link{Blocker: Blocker{Chain: blame(in.snapshot.members(w.budget).terminating, func(pod *corev1.Pod) string {
		if hasLongGrace(in.scene, pod) {
			return "it is terminating, and " + graceEnds(pod)
		}
		return "it is terminating"
	})}}
}
