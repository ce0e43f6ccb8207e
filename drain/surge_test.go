package drain_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/fleets"
)

func TestThePlanSaysWhyAPodIsNotSurged(t *testing.T) {
	claim := func(mode corev1.PersistentVolumeAccessMode) func(*sim.Cluster) {
		return func(c *sim.Cluster) {
			c.Put(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data"},
				Spec: corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{mode}}})
			sim.Edit(c, c.Pods[0], mounts("data"))
		}
	}
	for name, c := range map[string]struct {
		bar    fleets.Bar
		edit   func(*sim.Cluster)
		policy drain.Policy
		why    string
	}{
		"nothing":          {},
		"a shared claim":   {edit: claim(corev1.ReadWriteMany)},
		"Recreate":         {bar: "Recreate", why: "Recreate"},
		"no maxSurge":      {bar: "no maxSurge", why: "maxSurge is 0"},
		"opts out":         {bar: "opts out", why: drain.SurgeAnnotation},
		"a Service":        {bar: "selected by hash", why: "Service app0 selects it"},
		"tolerates":        {bar: "tolerates", why: "come back"},
		"mid-rollout":      {bar: "mid-rollout", why: "rollout"},
		"ReadWriteOnce":    {edit: claim(corev1.ReadWriteOnce), why: "claim data"},
		"ReadWriteOncePod": {edit: claim(corev1.ReadWriteOncePod), why: "claim data"},
		"a StatefulSet":    {edit: func(c *sim.Cluster) { sim.Edit(c, c.Pods[0], ownedBy("StatefulSet", "db")) }, why: "StatefulSet"},
		"no allowance":     {policy: drain.Policy{Allowance: drain.Allowance{PerReplica: 1}}, why: "allowance"},
		"a budget": {why: "budget app0 selects it", edit: func(c *sim.Cluster) {
			sim.Edit(c, c.Budgets[0], func(b *policyv1.PodDisruptionBudget) { b.Spec.Selector = c.ReplicaSets[0].Spec.Selector })
		}},
		"another ReplicaSet": {why: "would adopt it", edit: func(c *sim.Cluster) {
			c.Put(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "loose"}, Spec: appsv1.ReplicaSetSpec{Selector: c.Deployments[0].Spec.Selector}})
		}},
	} {
		cluster := fleets.World{Nodes: 1, Deployments: []fleets.Deployment{{On: []int{0}, Budget: "min 1", Bar: c.bar}}}.Build()
		if c.edit != nil {
			c.edit(cluster)
		}
		var objects []runtime.Object
		for _, kind := range []string{"Node", "Pod", "Deployment", "ReplicaSet", "PodDisruptionBudget", "Service", "PersistentVolumeClaim"} {
			objects = append(objects, cluster.List(kind, "")...)
		}
		c.policy.Surge.Enabled = true
		plan, err := c.policy.Plan(drain.NewSnapshot(objects...), "n0", drain.Progress{}, cluster.Now)
		if err != nil {
			t.Fatal(err)
		}
		pod, surged := plan.Pods[0], c.why == ""
		if (pod.Surge != nil) != surged || (plan.Actions[0].Kind == drain.ActionRelease) != surged || !strings.Contains(pod.NoSurge, c.why) {
			t.Errorf("%s: %s, surge %v, no surge %q", name, plan.Actions[0].Kind, pod.Surge, pod.NoSurge)
		}
	}
}

// The golden file is a pod as a release leaves it. It is never rewritten.
func TestAReleasedPodOfVersion1IsPutBack(t *testing.T) {
	data, err := os.ReadFile("testdata/released-pod-v1.json")
	pod := &corev1.Pod{}
	if err != nil || json.Unmarshal(data, pod) != nil {
		t.Fatal(err)
	}
	if plan := firstPlan(t, drain.Policy{}, pod); plan.Pods[0].Verdict.Decision != drain.Evict || len(plan.Actions) > 0 || plan.Outcome != drain.Progressing {
		t.Errorf("while its surge lasts: %+v, %s", plan.Pods[0].Verdict, plan.Message())
	}
	cluster := sim.New()
	cluster.Put(pod)
	plan := planAt(t, drain.Policy{}, drain.Progress{}, noon.Add(5*time.Minute), pod)
	if err := cluster.PatchPod(pod.Namespace, pod.Name, []byte(plan.Actions[0].Patch)); err != nil {
		t.Fatal(err)
	}
	back := cluster.Pods[0]
	if len(back.OwnerReferences) != 1 || metav1.GetControllerOf(back).UID != "rs-uid" || len(back.Annotations) > 0 ||
		len(back.Labels) != 2 || back.Labels["pod-template-hash"] != "abc" {
		t.Errorf("got %+v", back.ObjectMeta)
	}
}
