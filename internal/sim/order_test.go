//go:build controlplane

package sim_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/internal/podinfo"
	"github.com/drainkit/drainkit/internal/sim"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// modelEvents deletes a pod in the model, and returns what the API then shows of it and of its claim's volume.
func modelEvents(t *testing.T, m *sim.Cluster, namespace, name string) (events []cp.EventKind) {
	pod := m.Pods.Get(namespace, name)
	volume, node := m.VolumesOf(pod)[0], pod.Spec.NodeName
	must(t, m.Delete("Pod", namespace, name, metav1.DeleteOptions{}))
	for range 600 {
		m.Advance(50 * time.Millisecond)
		pod := m.Pods.Get(namespace, name)
		note := func(kind cp.EventKind, happened bool) {
			if happened && !slices.Contains(events, kind) {
				events = append(events, kind)
			}
		}
		note(cp.PodFinished, pod == nil || sim.Finished(pod))
		note(cp.PodGone, pod == nil)
		note(cp.VolumeUnused, !slices.Contains(m.Nodes.Get("", node).Status.VolumesInUse, sim.UniqueName(volume)))
		note(cp.VolumeDetached, !slices.ContainsFunc(m.Attachments, func(a *storagev1.VolumeAttachment) bool {
			return *a.Spec.Source.PersistentVolumeName == volume.Name
		}))
	}
	return events
}

// A pod with a volume is deleted in the model and on the kubelet's own code, with its plugin up and then down.
func TestHollowKubeletEndsPodsAsTheModelDoes(t *testing.T) {
	t.Parallel()
	f := plane.Fixture(t)
	a := f.Node("a", cp.NodeOptions{Hollow: true, StopDelay: time.Second})
	driver := f.Driver("disk", cp.DriverOptions{NeedsPlugin: true, DetachDelay: 500 * time.Millisecond})
	f.Pod("plugin", cp.PluginFor(driver))
	rounds := [][]string{{"running-up", "pending-up"}, {"running-down", "pending-down"}}
	for _, round := range rounds {
		a.SetPullError(round[1], true)
		for _, name := range round {
			f.Claim(name, driver)
			f.Pod(name, cp.Mount(name))
		}
	}
	f.Eventually("all have mounted", func() bool {
		return !slices.ContainsFunc(f.PodsOn(a), func(pod corev1.Pod) bool { return !podinfo.Ready(&pod) && podinfo.Failing(&pod) == "" })
	})
	remove := func(name string) {
		must(t, f.Client.CoreV1().Pods(f.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
	}

	for _, round := range rounds {
		start, want := time.Now(), map[string][]cp.EventKind{}
		for _, name := range round {
			m := mirror(t, f)
			m.Drivers[driver] = sim.Driver{NeedsPlugin: true}
			want[name] = modelEvents(t, m, f.Namespace, name)
			remove(name)
		}
		for _, name := range round {
			// The kubelet's status update may fall on either side of the pod's removal.
			for _, chain := range [][]cp.EventKind{{cp.PodFinished, cp.PodGone, cp.VolumeDetached}, {cp.VolumeUnused, cp.VolumeDetached}} {
				var steps []cp.Event
				for _, kind := range want[name] {
					if subject := name; slices.Contains(chain, kind) {
						if kind == cp.VolumeUnused || kind == cp.VolumeDetached {
							subject = f.Volume(name)
						}
						steps = append(steps, cp.At(kind, subject))
					}
				}
				a.WaitFor(start, steps...)
			}
		}
		f.Consistently("nothing else happens", 3*time.Second, func() bool {
			return !slices.ContainsFunc(round, func(name string) bool {
				return a.Timeline().Has(cp.At(cp.PodFinished, name)) != slices.Contains(want[name], cp.PodFinished) ||
					a.Timeline().Has(cp.At(cp.PodGone, name)) != slices.Contains(want[name], cp.PodGone)
			})
		})
		t.Log(want)
		if f.GetPod("plugin") != nil {
			remove("plugin")
			a.WaitFor(start, cp.At(cp.PodGone, "plugin"))
		}
	}
}
