package drain_test

import (
	"encoding/json"
	"errors"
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
	claim := func(modes ...corev1.PersistentVolumeAccessMode) func(*sim.Cluster) {
		return func(c *sim.Cluster) {
			c.Put(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data"},
				Spec: corev1.PersistentVolumeClaimSpec{AccessModes: modes}})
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
		"one writer":       {edit: claim(corev1.ReadWriteOnce, corev1.ReadOnlyMany), why: "claim data"},
		"only readers":     {edit: claim(corev1.ReadOnlyMany)},
		"opts out with a capital": {why: drain.SurgeAnnotation, edit: func(c *sim.Cluster) {
			sim.Edit(c, c.Pods[0], func(p *corev1.Pod) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, drain.SurgeAnnotation, "False") })
		}},
		"a StatefulSet": {edit: func(c *sim.Cluster) { sim.Edit(c, c.Pods[0], ownedBy("StatefulSet", "db")) }, why: "StatefulSet"},
		"no allowance":  {policy: drain.Policy{Allowance: drain.Allowance{PerReplica: 1}}, why: "allowance"},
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
		c.policy.Surge.Enabled = true
		plan := planFleet(t, c.policy, cluster)
		pod, surged := plan.Pods[0], c.why == ""
		if (pod.Surge != nil) != surged || (plan.Actions[0].Kind == drain.ActionRelease) != surged || !strings.Contains(pod.NoSurge, c.why) {
			t.Errorf("%s: %s, surge %v, no surge %q", name, plan.Actions[0].Kind, pod.Surge, pod.NoSurge)
		}
	}
}

func planFleet(t *testing.T, policy drain.Policy, cluster *sim.Cluster) drain.Plan {
	t.Helper()
	var objects []runtime.Object
	for _, kind := range []string{"Node", "Pod", "Deployment", "ReplicaSet", "PodDisruptionBudget", "Service", "PersistentVolumeClaim"} {
		objects = append(objects, cluster.List(kind, "")...)
	}
	plan, err := policy.Plan(drain.NewSnapshot(objects...), "n0", drain.Progress{}, cluster.Now)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestSurgeIsOfferedOnlyWhereItApplies(t *testing.T) {
	for _, d := range []fleets.Deployment{{Budget: "min 1"}, {Budget: "min 100%"}, {Budget: "min 2"}, {Budget: "min 1", Bar: "Recreate"},
		{Budget: "min 1", Bar: "no maxSurge"}, {Budget: "min 1", Bar: "opts out"}, {Budget: "min 1", Bar: "selected by hash"}, {Budget: "min 1", Bar: "tolerates"}} {
		d.On = []int{0}
		cluster := fleets.World{Nodes: 1, Deployments: []fleets.Deployment{d}}.Build()
		offered := planFleet(t, drain.Policy{}, cluster).Blockers[0].Fixes[0].Kind == drain.FixSurge
		if surged := planFleet(t, drain.Policy{Surge: drain.Surge{Enabled: true}}, cluster).Pods[0].Surge != nil; offered != surged {
			t.Errorf("%+v: offered %t, surged %t", d, offered, surged)
		}
	}
}

func releasedPod(t *testing.T) *corev1.Pod {
	t.Helper()
	data, err := os.ReadFile("testdata/released-pod-v1.json")
	pod := &corev1.Pod{}
	if err != nil || json.Unmarshal(data, pod) != nil {
		t.Fatal(err)
	}
	return pod
}

func TestTheDeadlinePutsBackAPodWhoseEvictionsFail(t *testing.T) {
	pod, policy := releasedPod(t), drain.Policy{Timeout: time.Minute}
	progress, now, refusal := firstPlan(t, policy, pod).Progress, noon.Add(time.Minute), errors.New("a webhook is down")
	for range 8 {
		progress = progress.Record(drain.Action{Kind: drain.ActionEvict, Pod: drain.RefTo(pod)}, refusal, now)
	}
	// A server that refuses the patch too does not keep the drain from ending.
	for try := range 7 {
		plan := planAt(t, policy, progress, now, pod)
		if len(plan.Actions) != 1 || plan.Actions[0].Kind != drain.ActionRestore || plan.Final() != (try == 6) {
			t.Fatalf("try %d: final %t, actions %+v", try, plan.Final(), plan.Actions)
		}
		progress, now = plan.Progress.Record(plan.Actions[0], refusal, now), now.Add(10*time.Second)
	}
}

func TestPuttingBackNeedsNoPermissionOnTheReplicaSet(t *testing.T) {
	if action, _ := drain.Restore(releasedPod(t)); !strings.Contains(action.Patch, `"controller":true`) || strings.Contains(action.Patch, "blockOwnerDeletion") {
		t.Error(action.Patch)
	}
}

// The golden file is a pod as a release leaves it. It is never rewritten.
func TestAReleasedPodOfVersion1IsPutBack(t *testing.T) {
	pod := releasedPod(t)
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
