//go:build controlplane

package csi_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/internal/testing/controlplane"
)

func pointers[T any](items []T) []*T {
	out := make([]*T, len(items))
	for i := range items {
		out[i] = &items[i]
	}
	return out
}

func readState(t *testing.T, f *controlplane.Fixture, n *controlplane.Node) csi.NodeState {
	t.Helper()
	core, all := f.Client.CoreV1(), metav1.ListOptions{}
	podList, err := core.Pods(f.Namespace).List(t.Context(), all)
	if err != nil {
		t.Fatal(err)
	}
	claimList, err := core.PersistentVolumeClaims(f.Namespace).List(t.Context(), all)
	if err != nil {
		t.Fatal(err)
	}
	volumeList, err := core.PersistentVolumes().List(t.Context(), all)
	if err != nil {
		t.Fatal(err)
	}
	return csi.NodeState{Node: n.Get(), Pods: pointers(podList.Items), Catalog: csi.NewCatalog(pointers(claimList.Items), pointers(volumeList.Items))}
}

// A plugin is replaced by a larger one on a full node. The scheduler preempts
// the younger of two pods, which on an old kubelet deadlocks only if that is the one with a volume.
func TestForecastAndRepairAgreeWithTheRealScheduler(t *testing.T) {
	plane := controlplane.New(t, controlplane.Options{})
	for _, tc := range []struct{ older, younger, stuck string }{{"web", "db", "db"}, {"db", "web", ""}} {
		t.Run("younger="+tc.younger, func(t *testing.T) {
			t.Parallel()
			f := plane.Fixture(t)
			n := f.Node("a", controlplane.NodeOptions{CPU: "2", KubeletVersion: controlplane.OldKubelet})
			driver := f.Driver("disk", controlplane.DriverOptions{NeedsPlugin: true})
			f.Claim("data", driver)
			startPlugin := func(name, cpu string) {
				f.Pod(name, controlplane.PluginFor(driver), controlplane.RequestCPU(cpu),
					func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-node-critical" })
			}
			startPlugin("old", "100m")
			old := f.WaitReady("old", 1)[0]
			volumes := map[string][]controlplane.PodOption{"db": {controlplane.Mount("data")}}
			for _, name := range []string{tc.older, tc.younger} {
				f.Pod(name, append(volumes[name], controlplane.RequestCPU("900m"))...)
				start := f.WaitReady(name, 1)[0].Status.StartTime
				f.Eventually("the next start time to differ", func() bool { return time.Since(start.Time) > time.Second })
			}

			forecast := readState(t, f, n).Forecast(&old, resources("cpu=400m"))
			if names(forecast.Preempted) != tc.younger || names(forecast.Stuck) != tc.stuck {
				t.Fatalf("forecast: preempted %q, stuck %q", names(forecast.Preempted), names(forecast.Stuck))
			}

			client := f.Client.CoreV1().Pods(f.Namespace)
			if err := client.Delete(t.Context(), "old", metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
			f.Eventually("the old plugin to go", func() bool { return f.GetPod("old") == nil })
			startPlugin("new", "500m")
			if tc.stuck == "" {
				f.WaitReady("new", 1)
				f.WaitReady(tc.older, 1)
				return
			}

			f.Eventually("a deadlock", func() bool { return len(readState(t, f, n).Deadlocks()) == 1 })
			f.Consistently("the plugin stays unscheduled", time.Second, func() bool { return f.GetPod("new").Spec.NodeName == "" })
			s := readState(t, f, n)
			d := s.Deadlocks()[0]
			remedy := s.Repair(d, csi.RepairOptions{})
			if names(d.Victims) != "db" || d.Missing.Cpu().String() != "300m" || summary(remedy) != "Found web" {
				t.Fatalf("%s; %s", d, remedy)
			}
			if err := client.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "web"}}); err != nil {
				t.Fatal(err)
			}
			f.WaitReady("new", 1)
			f.Eventually("the victim to go", func() bool { return f.GetPod("db") == nil })
		})
	}
}
