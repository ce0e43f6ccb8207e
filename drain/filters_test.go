package drain_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/drain"
)

func TestVerdicts(t *testing.T) {
	always := func(d drain.Decision) drain.PodFilter {
		return drain.Match(drain.Selector{}, drain.Verdict{Decision: d, Rule: "mine"})
	}
	with := func(filters ...drain.PodFilter) drain.Policy { return drain.Policy{Filters: filters} }
	set := func(key, value string) labels.Selector { return labels.SelectorFromSet(labels.Set{key: value}) }
	mirror := func(pod *corev1.Pod) { pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""} }
	agent := ownedBy("DaemonSet", "agent")
	foreign := func(pod *corev1.Pod) { pod.OwnerReferences[0].APIVersion = "apps.kruise.io/v1alpha1" }
	toleratesAll := func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	tainting := drain.Policy{Cordon: drain.Cordon{Taint: &corev1.Taint{Key: "example.com/bye", Effect: corev1.TaintEffectNoSchedule}}}
	teamA := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default", Labels: map[string]string{"team": "a"}}}
	ordered := drain.Policy{OrderRules: []drain.OrderRule{{Order: 5}}}

	for name, c := range map[string]struct {
		policy   drain.Policy
		edits    []podEdit
		also     runtime.Object
		decision drain.Decision
		rule     string
		order    int32
	}{
		"managed":                        {decision: drain.Evict, rule: drain.RuleDefault},
		"mirror":                         {edits: []podEdit{bare, mirror}, decision: drain.Skip, rule: drain.RuleMirror},
		"DaemonSet":                      {edits: []podEdit{agent}, also: newDaemonSet("agent"), decision: drain.Skip, rule: drain.RuleDaemonSet},
		"failed DaemonSet":               {edits: []podEdit{agent, failed}, also: newDaemonSet("agent"), decision: drain.Skip, rule: drain.RuleDaemonSet},
		"DaemonSet not read":             {edits: []podEdit{agent}, decision: drain.Skip, rule: drain.RuleDaemonSet},
		"DaemonSet gone":                 {edits: []podEdit{agent}, also: newDaemonSet("other"), decision: drain.Refuse, rule: drain.RuleUnmanaged},
		"DaemonSet of another API group": {edits: []podEdit{agent, foreign}, also: newDaemonSet("other"), decision: drain.Skip, rule: drain.RuleDaemonSet},
		"bare":                           {edits: []podEdit{bare}, decision: drain.Refuse, rule: drain.RuleUnmanaged},
		"bare and finished":              {edits: []podEdit{bare, emptyDir, failed}, decision: drain.Evict, rule: drain.RuleFinished},
		"bare and terminating":           {edits: []podEdit{bare, emptyDir, deletedAt(noon)}, decision: drain.Evict, rule: drain.RuleDefault},
		"bare, allowed":                  {policy: drain.Policy{EvictUnmanaged: true}, edits: []podEdit{bare}, decision: drain.Evict, rule: drain.RuleDefault},
		"bare, allowed, with local data": {policy: drain.Policy{EvictUnmanaged: true}, edits: []podEdit{bare, emptyDir}, decision: drain.Refuse, rule: drain.RuleLocalStorage},
		"local data, allowed":            {policy: drain.Policy{EvictLocalStorage: true}, edits: []podEdit{emptyDir}, decision: drain.Evict, rule: drain.RuleDefault},

		"first opinion wins":           {policy: with(always(drain.NoOpinion), always(drain.Skip), always(drain.Refuse)), decision: drain.Skip, rule: "mine"},
		"With goes first":              {policy: with(always(drain.Skip)).With(always(drain.Refuse)), decision: drain.Refuse, rule: "mine"},
		"unknown decision":             {policy: with(always("Explode")), decision: drain.Refuse, rule: "mine"},
		"no filter evicts a mirror":    {policy: with(always(drain.Evict)), edits: []podEdit{mirror}, decision: drain.Skip, rule: drain.RuleMirror},
		"nor a pod that comes back":    {policy: tainting.With(always(drain.Evict)), edits: []podEdit{agent, toleratesAll}, decision: drain.Skip, rule: drain.RuleDaemonSet},
		"but one that a taint bars":    {policy: tainting.With(always(drain.Evict)), edits: []podEdit{agent}, decision: drain.Evict, rule: "mine"},
		"long terminating":             {policy: with(drain.SkipLongTerminating(time.Minute)), edits: []podEdit{deletedAt(noon.Add(-61 * time.Second))}, decision: drain.Skip, rule: drain.RuleLongTerminating},
		"not long terminating":         {policy: with(drain.SkipLongTerminating(time.Minute)), edits: []podEdit{deletedAt(noon.Add(-59 * time.Second))}, decision: drain.Evict, rule: drain.RuleDefault},
		"own pod last":                 {policy: with(drain.EvictOwnPodLast("default", "p")), decision: drain.Evict, rule: drain.RuleOwnPod, order: drain.OrderLast},
		"own pod skipped":              {policy: with(drain.SkipOwnPod("default", "p")), decision: drain.Skip, rule: drain.RuleOwnPod},
		"not selected":                 {policy: with(drain.Only(drain.Selector{Pods: set("app", "q")})), decision: drain.Skip, rule: drain.RuleSelector},
		"namespace selected":           {policy: with(drain.Only(drain.Selector{Namespaces: set("team", "a")})), also: teamA, decision: drain.Evict, rule: drain.RuleDefault},
		"namespace not selected":       {policy: with(drain.Only(drain.Selector{Namespaces: set("team", "b")})), also: teamA, decision: drain.Skip, rule: drain.RuleSelector},
		"namespace not read":           {policy: with(drain.Only(drain.Selector{Namespaces: set("team", "a")})), decision: drain.Refuse, rule: drain.RuleSelector},
		"namespace name needs no read": {policy: with(drain.Only(drain.Selector{Namespaces: set(corev1.LabelMetadataName, "default")})), decision: drain.Evict, rule: drain.RuleDefault},
		"order rule":                   {policy: ordered, decision: drain.Evict, rule: drain.RuleDefault, order: 5},
		"order rule lifts no refusal":  {policy: ordered, edits: []podEdit{bare}, decision: drain.Refuse, rule: drain.RuleUnmanaged},
	} {
		t.Run(name, func(t *testing.T) {
			plan := firstPlan(t, c.policy, newPod("p", c.edits...), c.also)
			if v := plan.Pods[0].Verdict; v.Decision != c.decision || v.Rule != c.rule || v.Order != c.order {
				t.Errorf("got %+v, want %s by rule %s at order %d", v, c.decision, c.rule, c.order)
			}
			if evicts := len(plan.Actions) > 0; evicts && c.decision != drain.Evict {
				t.Errorf("a pod with the verdict %s has actions: %+v", c.decision, plan.Actions)
			}
		})
	}
}
