package preset

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/drain"
)

// The values of drain.Verdict.Rule that presets add to those of package drain.
const (
	RuleExcluded          = "ExcludeNodeDraining"
	RuleDrainLabel        = "DrainLabel"
	RuleMachineDrainRule  = "MachineDrainRule"
	RuleToleratesTaint    = "ToleratesTaint"
	RuleDoNotDisrupt      = "DoNotDisrupt"
	RuleSafeToEvict       = "SafeToEvict"
	RuleMissingController = "MissingController"
	RuleSystemPod         = "SystemPod"
	RuleBudget            = "Budget"
)

const appsV1 = "apps/v1"

func waivers(peerVerdicts bool) drain.Waivers {
	return drain.Waivers{DaemonSetGuard: peerVerdicts, ProviderOrder: peerVerdicts}
}

func skip(rule, reason string) drain.Verdict {
	return drain.Verdict{Decision: drain.Skip, Rule: rule, Reason: reason}
}

func evict(rule, reason string) drain.Verdict {
	return drain.Verdict{Decision: drain.Evict, Rule: rule, Reason: reason}
}

func refuse(rule, reason, remedy string) drain.Verdict {
	return drain.Verdict{Decision: drain.Refuse, Rule: rule, Reason: reason, Remedy: remedy}
}

// evictRest ends a preset, so that the default filters of a Policy are never asked.
func evictRest() drain.PodFilter {
	return drain.Match(drain.Selector{}, evict(drain.RuleDefault, "no filter keeps it"))
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// daemonSetOf returns the pod's controller if it is a DaemonSet of any API group.
func daemonSetOf(pod *corev1.Pod) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == string(drain.KindDaemonSet) {
		return owner
	}
	return nil
}

// missing reports whether an object is known not to exist.
func missing(ctx drain.Context, kind drain.Kind, namespace, name string) bool {
	if ctx.Snapshot == nil {
		return false
	}
	found, read := ctx.Snapshot.List(drain.Query{Kind: kind, Namespace: namespace, Name: name})
	return read && len(found) == 0
}

func nodeCondition(node *corev1.Node, kind corev1.NodeConditionType) *corev1.NodeCondition {
	if node == nil {
		return nil
	}
	for i := range node.Status.Conditions {
		if c := &node.Status.Conditions[i]; c.Type == kind {
			return c
		}
	}
	return nil
}
