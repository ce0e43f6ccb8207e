// Quickstart drains a node of an in-memory cluster and shows each step. To
// drain a real one, pass a real clientset and leave the clock out.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/drain/draintest"
)

// backups is a filter of our own: a running backup is awaited, not evicted.
func backups(pod *corev1.Pod, _ drain.Context) drain.Verdict {
	if pod.Labels["app"] == "backup" {
		return drain.Verdict{Decision: drain.WaitCompleted, Reason: "a backup is running"}
	}
	return drain.Verdict{}
}

func run(ctx context.Context, out io.Writer) error {
	cluster, err := newCluster(ctx)
	if err != nil {
		return err
	}
	d, err := drainer.New(drainer.Config{
		Client: drainer.NewClient(cluster),
		Policy: drain.Policy{}.With(drain.PodFilterFunc(backups)),
		Clock:  cluster.Clock(),
	})
	if err != nil {
		return err
	}

	start := cluster.Clock().Now()
	for {
		// A controller calls Step from Reconcile, and requeues instead of advancing.
		plan, err := d.Step(ctx, "node-a")
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "%v: %s\n%s", cluster.Clock().Since(start), plan.Outcome, describe(plan)); err != nil {
			return err
		}
		if plan.Final() {
			return nil
		}
		cluster.Advance(plan.RequeueAfter)
	}
}

func describe(plan drain.Plan) (text string) {
	for _, pod := range plan.Pods {
		why := pod.Detail
		if why == "" && pod.Verdict.Decision != drain.Evict {
			why = pod.Verdict.Reason
		}
		text += strings.TrimRight(fmt.Sprintf("  %-9s %-10s %-12s %s", pod.Pod.Name, pod.Object.Status.Phase, pod.State, why), " ") + "\n"
	}
	return text
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// newCluster returns two nodes. The first runs three web pods under a budget,
// a backup Job, and a DaemonSet whose pods disk pressure fails as they arrive.
func newCluster(ctx context.Context) (*draintest.Cluster, error) {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }
	template := func(app string, annotations map[string]string) corev1.PodTemplateSpec {
		return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}, Annotations: annotations}}
	}
	three, one := int32(3), intstr.FromInt32(1)
	cluster, err := draintest.NewCluster(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-a"}},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-b"}},
		&appsv1.ReplicaSet{ObjectMeta: named("web"), Spec: appsv1.ReplicaSetSpec{Replicas: &three, Template: template("web", nil)}},
		&policyv1.PodDisruptionBudget{ObjectMeta: named("web"), Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: &one, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}}},
		&batchv1.Job{ObjectMeta: named("backup"), Spec: batchv1.JobSpec{
			Template: template("backup", map[string]string{draintest.CompleteAfter: "65s"})}},
	)
	if err != nil {
		return nil, err
	}

	pressure := []byte(`{"status":{"conditions":[{"type":"DiskPressure","status":"True"}]}}`)
	if _, err := cluster.CoreV1().Nodes().PatchStatus(ctx, "node-a", pressure); err != nil {
		return nil, err
	}
	logs := &appsv1.DaemonSet{ObjectMeta: named("logs"), Spec: appsv1.DaemonSetSpec{Template: template("logs", nil)}}
	if _, err := cluster.AppsV1().DaemonSets("default").Create(ctx, logs, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	cluster.Advance(2 * time.Second)
	return cluster, nil
}
