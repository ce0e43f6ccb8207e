//go:build controlplane

package sim_test

import (
	"os"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/internal/kube"
	"github.com/drainkit/drainkit/internal/sim"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

var plane *cp.Plane

func TestMain(m *testing.M) { os.Exit(cp.Main(m, &plane, cp.Options{})) }

// mirror returns a model with the fixture's objects. Budgets come without
// their status, so that the model has to work that out for itself.
func mirror(t *testing.T, f *cp.Fixture) *sim.Cluster {
	t.Helper()
	c := sim.New()
	c.Now = time.Now()
	c.Drivers = map[string]sim.Driver{}
	copyIn := func(kind, namespace, labels string) {
		objects, _, err := kube.New(f.Client).List(t.Context(), kind, namespace, metav1.ListOptions{LabelSelector: labels})
		if err != nil {
			t.Fatal(err)
		}
		for _, obj := range objects {
			translate(c, obj)
			c.Put(obj.(sim.Object))
		}
	}
	copyIn("Namespace", "", corev1.LabelMetadataName+"="+f.Namespace)
	copyIn("Node", "", cp.FixtureLabel+"="+f.Namespace)
	for _, kind := range []string{"Pod", "ReplicaSet", "StatefulSet", "DaemonSet", "PodDisruptionBudget", "PersistentVolumeClaim"} {
		copyIn(kind, f.Namespace, "")
	}
	copyIn("PersistentVolume", "", "")
	copyIn("VolumeAttachment", "", "")
	jobs, err := f.Client.BatchV1().Jobs(f.Namespace).List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for i := range jobs.Items {
		translate(c, &jobs.Items[i])
		c.Put(&jobs.Items[i])
	}
	c.Advance(0)
	return c
}

// translate turns the stand-in kubelet's marks into the model's.
func translate(c *sim.Cluster, obj runtime.Object) {
	var meta *metav1.ObjectMeta
	switch o := obj.(type) {
	case *policyv1.PodDisruptionBudget:
		o.Status = policyv1.PodDisruptionBudgetStatus{}
		return
	case *corev1.Pod:
		meta = &o.ObjectMeta
	case *appsv1.ReplicaSet:
		meta = &o.Spec.Template.ObjectMeta
	case *appsv1.StatefulSet:
		meta = &o.Spec.Template.ObjectMeta
	case *appsv1.DaemonSet:
		meta = &o.Spec.Template.ObjectMeta
	case *batchv1.Job:
		meta = &o.Spec.Template.ObjectMeta
	default:
		return
	}
	for from, to := range map[string]string{cp.NeverReady: sim.NeverReady, cp.StopDelay: sim.StopAfter, cp.CompleteAfter: sim.CompleteAfter} {
		if value, ok := meta.Annotations[from]; ok {
			meta.Annotations[to] = value
		}
	}
	if driver := meta.Labels[cp.PluginLabel]; driver != "" {
		meta.Labels[sim.PluginFor], c.Drivers[driver] = driver, sim.Driver{NeedsPlugin: true}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
