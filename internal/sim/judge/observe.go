package judge

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

func (t *trial) stir(advances bool) {
	t.stirred = t.Now
	if advances {
		t.advanced = t.Now
	}
}

// observe follows the model's writes, for the clocks that the checks need.
func (t *trial) observe(kind watch.EventType, old, obj sim.Object) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		before, _ := old.(*corev1.Pod)
		if before != nil && sim.Finished(obj) && (!sim.Finished(before) || kind == watch.Deleted) {
			t.someoneActed()
		}
		if obj.Spec.NodeName == worlds.Node {
			if t.always[obj.UID] && (kind == watch.Deleted || sim.Finished(obj) && !sim.Finished(before)) && t.seen != nil && t.seen.find(obj.UID) != nil {
				t.moved = t.Now
			}
			// A plugin that keeps failing preempts the same stuck pod for ever.
			stuck := kind == watch.Modified && before != nil && before.DeletionTimestamp != nil && (sim.Stopped(before) || before.Status.Phase == corev1.PodPending)
			t.stir(t.leaving[obj.UID] && !t.churns(obj) && (!stuck || !t.world.Pressure))
			for _, pv := range t.VolumesOf(obj) {
				since := t.podless[pv.Name]
				if t.holdsVolumes[obj.UID] {
					since = t.Now
				}
				t.podless[pv.Name] = since
			}
		}
	case *storagev1.VolumeAttachment:
		if obj.Spec.NodeName == worlds.Node {
			t.stir(false)
			t.detached[*obj.Spec.Source.PersistentVolumeName] = t.Now
		}
	case *corev1.Node:
		if before, _ := old.(*corev1.Node); before != nil && len(before.Status.VolumesInUse) != len(obj.Status.VolumesInUse) {
			t.stir(false)
		}
	}
}

// churns reports whether a pod may fail and return for ever with no drain to
// blame. That does not keep a drain from resting.
func (t *trial) churns(pod *corev1.Pod) bool {
	return (t.world.Pressure || t.world.Storage.Plugin == worlds.PluginPreempting) && !t.always[pod.UID]
}

func ofDaemonSet(pod *corev1.Pod) bool {
	return len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].Kind == "DaemonSet"
}

func isPlugin(pod *corev1.Pod) bool { return pod.Labels[sim.PluginFor] != "" }

func isProvider(pod *corev1.Pod) bool { return isPlugin(pod) || pod.Labels[sim.ControllerFor] != "" }

func (t *trial) forbids(kind drain.Kind) bool { return string(kind) == t.world.Host.Forbidden }
