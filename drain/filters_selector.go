package drain

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Selector picks pods by their labels and by those of their namespace. A nil
// selector matches everything.
type Selector struct {
	Pods       labels.Selector
	Namespaces labels.Selector
}

// match reports known=false if the answer lies in a namespace that was not read.
func (s Selector) match(pod *corev1.Pod, ctx Context) (matches, known bool) {
	if s.Pods != nil && !s.Pods.Matches(labels.Set(pod.Labels)) {
		return false, true
	}
	if s.Namespaces == nil || s.Namespaces.Empty() {
		return true, true
	}
	// Every namespace carries its name as a label, so that needs no read.
	if selectsByNameOnly(s.Namespaces) {
		return s.Namespaces.Matches(labels.Set{corev1.LabelMetadataName: pod.Namespace}), true
	}
	if ctx.Snapshot == nil {
		return false, false
	}
	namespace, _ := ctx.Snapshot.Namespace(pod.Namespace)
	if namespace == nil {
		return false, false
	}
	return s.Namespaces.Matches(labels.Set(namespace.Labels)), true
}

func selectsByNameOnly(selector labels.Selector) bool {
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if r.Key() != corev1.LabelMetadataName {
			return false
		}
	}
	return true
}

func namespaceUnknown(pod *corev1.Pod) Verdict {
	return Verdict{Decision: Refuse, Rule: RuleSelector,
		Reason: "a selector needs the labels of namespace " + pod.Namespace + ", which was not read",
		Remedy: "Permit reading namespaces, or add them to the snapshot."}
}

// Match gives the selected pods a verdict. A pod whose namespace is needed
// but was not read is refused.
func Match(s Selector, verdict Verdict) PodFilter {
	return selectorFilter(s, verdict, Verdict{})
}

// Only skips every pod that is not selected. A pod whose namespace is needed
// but was not read is refused.
func Only(s Selector) PodFilter {
	return selectorFilter(s, Verdict{}, Verdict{Decision: Skip, Rule: RuleSelector, Reason: "it is not selected"})
}

func selectorFilter(s Selector, selected, other Verdict) PodFilter {
	return PodFilterFunc(func(pod *corev1.Pod, ctx Context) Verdict {
		switch matches, known := s.match(pod, ctx); {
		case !known:
			return namespaceUnknown(pod)
		case matches:
			return selected
		}
		return other
	})
}

// OrderRule gives an order to the selected pods. Unlike a filter that answers
// Evict, it never lifts a refusal or makes a skipped pod leave.
type OrderRule struct {
	Selector Selector
	Order    int32
}
