package drain

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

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
	if !in.isEvident(l.evident) && !in.overdue {
		return l
	}
	if other := otherDrain(in, w.pod, in.snapshot.members(w.budget)); other != nil {
		l.Reason, l.Remedy = ReasonOtherDrain, "Abort one of the drains and uncordon its node, or make room for the displaced pods elsewhere."
		l.Chain = slices.Insert(l.Chain, 0, Cause{RefTo(other), "its drain holds the budget"})
	}
	return l
}

// otherDrain returns a cordoned node that a pod of the budget is leaving, or
// whose unfinished drain began with a pod of the same workload.
func otherDrain(in *inquiry, pod *resident, m *membership) *corev1.Node {
	nodes, _ := list[*corev1.Node](in.snapshot, Query{Kind: KindNode, Cordoned: true})
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Name == in.node.Name })
	for _, node := range nodes {
		if slices.ContainsFunc(m.terminating, func(member *corev1.Pod) bool { return member.Spec.NodeName == node.Name }) {
			return node
		}
	}
	if len(m.unschedulable) == 0 || in.hasDisplacedPeer(pod) {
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
	return link{evident: in.now, Blocker: Blocker{Reason: ReasonUnschedulable,
		Remedy: "Add or uncordon a node that fits the Pending pod, or relax its constraints.",
		Chain: blame(pods, func(pod *corev1.Pod) string {
			c := podinfo.Condition(pod, corev1.PodScheduled)
			return "it cannot be scheduled: " + clip(cmp.Or(c.Message, c.Reason), maxAnswerText)
		})}}
}

func replicasUnhealthy(in *inquiry, w wait) link {
	pods := in.snapshot.members(w.budget).unhealthy
	if len(pods) == 0 {
		return link{}
	}
	l := link{Blocker: Blocker{Reason: ReasonUnhealthyPods, Remedy: "Repair the unhealthy pods, or relax the budget.",
		Chain: blame(pods, func(pod *corev1.Pod) string {
			if why := podinfo.Failing(pod); why != "" {
				return "it is not Ready: " + why
			}
			return "it is not Ready"
		})}}
	if !pdb.AllowsUnhealthy(w.budget) {
		l.Remedy = "Repair the unhealthy pods. Setting unhealthyPodEvictionPolicy: AlwaysAllow on the budget lets unhealthy pods be evicted."
	}
	displaced := in.hasDisplacedPeer(w.pod)
	for _, pod := range pods {
		l.evident = earliest(l.evident, in.unhealthyFrom(pod, displaced))
	}
	return l
}

// unhealthyFrom gives the replacement of a pod that we displaced time to start.
func (in *inquiry) unhealthyFrom(pod *corev1.Pod, displaced bool) time.Time {
	switch {
	case podinfo.Failing(pod) != "", !displaced && pod.Status.Phase == corev1.PodRunning:
		return in.now
	case displaced:
		return after(podinfo.ReadySince(pod), in.policy.StallAfter)
	}
	return after(podinfo.ReadySince(pod), startPatience)
}

func replicasTerminating(in *inquiry, w wait) link {
	return link{Blocker: Blocker{Chain: blame(in.snapshot.members(w.budget).terminating, func(*corev1.Pod) string { return "it is terminating" })}}
}
