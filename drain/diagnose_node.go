package drain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/internal/nodeinfo"
)

// nodeDown ends a chain at a node that is not Ready.
func nodeDown(b *Blocker, node *corev1.Node) {
	ready := nodeinfo.Readiness(node)
	detail := fmt.Sprintf("its Ready condition is %s", ready.Status)
	// What follows the colon tends to hold a duration, which grows.
	if why, _, _ := strings.Cut(ready.Message, ":"); nodeinfo.Silent(node) {
		detail += ", so it is unreachable"
	} else if why != "" {
		detail += ": " + clip(why, maxAnswerText)
	}
	b.Chain = append(b.Chain, Cause{RefTo(node), detail})
	b.remedy("Bring the kubelet back, or once the machine is off, taint the node out-of-service.", Fix{Kind: FixRepair, Object: RefTo(node)},
		commandFix(FixOutOfService, RefTo(node), "Only once the machine is off: its volumes are detached while they may be mounted.",
			"taint", "--overwrite", corev1.TaintNodeOutOfService+"=nodeshutdown:NoExecute"))
}

// nodeAils ends a chain at the node, if any of its conditions tells of a fault.
func nodeAils(b *Blocker, node *corev1.Node) {
	var faults []string
	for _, c := range node.Status.Conditions {
		if isFault(c) {
			faults = append(faults, fmt.Sprintf("%s=%s", c.Type, c.Status))
		}
	}
	if slices.Sort(faults); len(faults) > 0 {
		b.Chain = append(b.Chain, Cause{RefTo(node), "it reports " + clip(strings.Join(faults, ", "), maxAnswerText)})
		b.remedy("Repair what the conditions of node " + node.Name + " report. " + b.Remedy)
	}
}

// isFault goes by the name, since problem detectors add conditions of their own, and in either sense.
func isFault(c corev1.NodeCondition) bool {
	named := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(string(c.Type)), word) })
	}
	if named("pressure", "unavailable", "deadlock", "readonly", "frequent", "unhealthy", "notready", "problem", "corrupt", "hung", "error", "offline") {
		return c.Status == corev1.ConditionTrue
	}
	return c.Type != corev1.NodeReady && named("ready", "healthy") && c.Status == corev1.ConditionFalse
}

// onDeadNode looks at the other nodes of replicas that hold a budget.
func onDeadNode(in *inquiry, pods []*corev1.Pod, describe func(*corev1.Pod) string) (b Blocker, found bool) {
	for _, pod := range pods[:min(len(pods), maxCauses)] {
		if node, _ := in.snapshot.Node(pod.Spec.NodeName); nodeinfo.Down(node) && !in.isHere(pod) {
			b = Blocker{Reason: ReasonReplicaNodeDown, Chain: []Cause{{RefTo(pod), describe(pod)}}}
			nodeDown(&b, node)
			return b, true
		}
	}
	return b, false
}
