package taints_test

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/taints"
)

func Example() {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	short := corev1.Taint{Key: "short", Effect: corev1.TaintEffectNoExecute}
	long := corev1.Taint{Key: "long", Effect: corev1.TaintEffectNoExecute}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "worker-1"},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{short, long}},
	}
	pods := []*corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec: corev1.PodSpec{NodeName: "worker-1", Tolerations: []corev1.Toleration{
			{Key: "short", TolerationSeconds: ptr.To[int64](10)},
			{Key: "long", TolerationSeconds: ptr.To[int64](3600)},
		}},
	}}

	var planner taints.Planner
	first := planner.Plan(node, pods, taints.State{}, now)

	node.Spec.Taints, _ = taints.Remove(node.Spec.Taints, short)
	second := planner.Plan(node, pods, first.State, now.Add(5*time.Second))

	for _, c := range second.Changes(first) {
		fmt.Println(c.Kind, c.New.Pod, c.Old.At.Format(time.TimeOnly), "to", c.New.At.Format(time.TimeOnly))
	}
	// Output: Moved shop/web 12:00:10 to 13:00:00
}

func ExamplePlanner_Preview() {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker-1"}}
	pods := []*corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec:       corev1.PodSpec{NodeName: "worker-1"},
	}}

	taint := corev1.Taint{Key: "maintenance", Effect: corev1.TaintEffectNoExecute}
	for _, d := range (taints.Planner{}).Preview(node, pods, taints.State{}, time.Now(), taint).Pods {
		fmt.Println(d.Pod, d.When)
	}
	// Output: shop/web now
}
