package drain_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
)

// server serves one driver, and has a volume of another unless that is negative.
func server(name, served, used int) *corev1.Pod {
	pod := newPod(fmt.Sprintf("p%05d", name), serves(fmt.Sprint("StorageServer=d", served)))
	if used >= 0 {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: fmt.Sprint("d", used)}}}}
	}
	return pod
}

// BenchmarkGrowth builds a snapshot and plans one node, at two sizes of each awkward shape.
func BenchmarkGrowth(b *testing.B) {
	inTime := drain.Policy{Timeout: time.Hour, Escalation: drain.DeleteInTime}
	for _, c := range []struct {
		name   string
		pods   int
		policy drain.Policy
		build  func(i, n int) []runtime.Object
	}{
		{"closed-budget-and-plugin", 500, drain.Policy{}, func(i, _ int) []runtime.Object {
			name := fmt.Sprintf("p%05d", i)
			objects := append(disk(name), newPod(name, ownedBy("ReplicaSet", "web"), mounts(name)))
			if i > 0 {
				return objects
			}
			return append(objects, newPod("plugin", serves("NodePlugin=disk")), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "all"},
				Spec: policyv1.PodDisruptionBudgetSpec{MaxUnavailable: ptr.To(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{}}})
		}},
		{"ring", 200, drain.Policy{}, func(i, n int) []runtime.Object { return []runtime.Object{server(i, i, (i+1)%n)} }},
		{"five-layers-of-chains", 200, inTime, func(i, _ int) []runtime.Object {
			return []runtime.Object{server(i, i, min(i%5, 1)*i-1)}
		}},
		// Each server waits for a whole layer, so the dependencies grow a hundredfold.
		{"five-dense-layers", 200, inTime, func(i, _ int) []runtime.Object { return []runtime.Object{server(i, i%5, i%5-1)} }},
	} {
		for _, n := range []int{c.pods, 10 * c.pods} {
			b.Run(fmt.Sprint(c.name, "/pods=", n), func(b *testing.B) {
				objects := []runtime.Object{newNode()}
				for i := range n {
					objects = append(objects, c.build(i, n)...)
				}
				b.ReportAllocs()
				for b.Loop() {
					if plan, err := c.policy.Plan(drain.NewSnapshot(objects...), "n1", drain.Progress{}, noon); err != nil || len(plan.Pods) < n {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
