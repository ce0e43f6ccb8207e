package draintest_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/drain/draintest"
)

func node(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func web(replicas int32) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
		Spec: appsv1.ReplicaSetSpec{Replicas: &replicas,
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}}}},
	}
}

func oneAtATime() *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MaxUnavailable: ptr.To(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{}},
	}
}

func ExampleCluster() {
	cluster, err := draintest.NewCluster(node("a"), node("b"), web(2), oneAtATime())
	if err != nil {
		log.Fatal(err)
	}
	d, err := drainer.New(drainer.Config{Client: drainer.NewClient(cluster), Clock: cluster.Clock()})
	if err != nil {
		log.Fatal(err)
	}
	for {
		plan, err := d.Step(context.Background(), "a")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(plan.Message())
		if plan.Final() {
			break
		}
		cluster.Advance(plan.RequeueAfter)
	}
	// Output:
	// Progressing. Pods to go: default/web-1, default/web-2.
	// Progressing. Pods to go: default/web-2.
	// Drained.
}

var policy = drain.Policy{}.With(drain.PodFilterFunc(func(pod *corev1.Pod, _ drain.Context) drain.Verdict {
	if pod.Annotations["example.com/keep"] == "true" {
		return drain.Verdict{Decision: drain.Skip}
	}
	return drain.Verdict{}
}))

// This is the test that the manual shows.
func TestPolicy(t *testing.T) {
	keep := func(pod *corev1.Pod) { pod.Annotations["example.com/keep"] = "true" }
	draintest.Config{Pods: []func(*corev1.Pod){keep}}.Check(t, policy)
}
