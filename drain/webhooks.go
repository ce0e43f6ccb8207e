package drain

import (
	"cmp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// Webhook is a Service behind a fail-closed admission webhook on pods. With no
// Ready backend, pods cannot be evicted, deleted or replaced.
type Webhook struct {
	// Name is that of the first webhook that uses the Service.
	Name    string
	Service Ref
	// Backends are the Service's Ready pods, on any node.
	Backends []*corev1.Pod
}

// Webhooks lists the Services behind fail-closed pod webhooks, as far as they
// have been read. A webhook that is called by URL has no Service to list.
func (s *Snapshot) Webhooks() []Webhook {
	var hooks []Webhook
	add := func(name string, policy *admissionv1.FailurePolicyType, rules []admissionv1.RuleWithOperations, to *admissionv1.ServiceReference) {
		if to != nil && (policy == nil || *policy == admissionv1.Fail) && slices.ContainsFunc(rules, interceptsPods) {
			hooks = append(hooks, Webhook{Name: name, Service: Ref{Kind: KindService, Namespace: to.Namespace, Name: to.Name}})
		}
	}
	validating, _ := list[*admissionv1.ValidatingWebhookConfiguration](s, Query{Kind: KindValidatingWebhooks})
	for _, config := range validating {
		for _, h := range config.Webhooks {
			add(h.Name, h.FailurePolicy, h.Rules, h.ClientConfig.Service)
		}
	}
	mutating, _ := list[*admissionv1.MutatingWebhookConfiguration](s, Query{Kind: KindMutatingWebhooks})
	for _, config := range mutating {
		for _, h := range config.Webhooks {
			add(h.Name, h.FailurePolicy, h.Rules, h.ClientConfig.Service)
		}
	}
	slices.SortFunc(hooks, func(a, b Webhook) int { return cmp.Or(a.Service.Compare(b.Service), cmp.Compare(a.Name, b.Name)) })
	hooks = slices.CompactFunc(hooks, func(a, b Webhook) bool { return a.Service == b.Service })

	for i := range hooks {
		at := hooks[i].Service
		service, _ := get[*corev1.Service](s, KindService, at.Namespace, at.Name)
		if service == nil || len(service.Spec.Selector) == 0 {
			continue
		}
		pods, _ := list[*corev1.Pod](s, Query{Kind: KindPod, Namespace: at.Namespace, Labels: labels.Set(service.Spec.Selector).String()})
		hooks[i].Backends = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podinfo.Serving(pod) })
	}
	return hooks
}

// interceptsPods leaves out webhooks that see only exec, attach and the like.
func interceptsPods(rule admissionv1.RuleWithOperations) bool {
	hasAny := func(list []string, wanted ...string) bool {
		return slices.ContainsFunc(list, func(s string) bool { return slices.Contains(wanted, s) })
	}
	return hasAny(rule.APIGroups, "", "*") &&
		hasAny(rule.Resources, "*", "*/*", "pods", "pods/*", "pods/eviction", "pods/status", "pods/binding", "*/status") &&
		slices.ContainsFunc(rule.Operations, func(op admissionv1.OperationType) bool { return op != admissionv1.Connect })
}
