package judge

import (
	"slices"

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
		if kind == watch.Added && len(obj.OwnerReferences) > 0 && obj.OwnerReferences[0].Kind == "Job" {
			// G4 assumes that a budget's absent pods belong to ReplicaSets or StatefulSets.
			t.standing = slices.DeleteFunc(t.standing, func(c claim) bool { return c.reason == drain.ReasonBudgetNeverAllows })
		}
		if obj.Spec.NodeName == worlds.Node {
			// A plugin that keeps failing preempts the same stuck pod for ever.
			stuck := kind == watch.Modified && before != nil && before.DeletionTimestamp != nil && sim.Stopped(before)
			t.stir(t.leaving[obj.UID] && !t.churns(obj) && (!stuck || !t.world.Pressure))
			for _, pv := range t.VolumesOf(obj) {
				t.podless[pv.Name] = t.Now
			}
		}
	case *storagev1.VolumeAttachment:
		if obj.Spec.NodeName == worlds.Node {
			t.stir(false)
		}
	case *corev1.Node:
		if before, _ := old.(*corev1.Node); before != nil && len(before.Status.VolumesInUse) != len(obj.Status.VolumesInUse) {
			t.stir(false)
		}
	}
}

// attachedVolumes returns the volumes that are attached to the node, as far as
// the host may see.
func (t *trial) attachedVolumes() []*corev1.PersistentVolume {
	var volumes []*corev1.PersistentVolume
	for _, va := range t.Attachments {
		pv := t.Volumes.Get("", *va.Spec.Source.PersistentVolumeName)
		inStatus := slices.ContainsFunc(t.node().Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == sim.UniqueName(pv) })
		if va.Spec.NodeName == worlds.Node && (inStatus || t.world.Host.Forbidden != "VolumeAttachment") {
			volumes = append(volumes, pv)
		}
	}
	return volumes
}

// usedBy reports whether any of the pods has the volume.
func (t *trial) usedBy(pv *corev1.PersistentVolume, pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return slices.Contains(t.VolumesOf(pod), pv) })
}

// waitedOut reports whether a volume has been without a pod for the whole timeout.
func (t *trial) waitedOut(pv *corev1.PersistentVolume) bool {
	since, ok := t.podless[pv.Name]
	if !ok {
		since = worlds.Start
	}
	// With claims unread, a drain cannot tell when a volume lost its pod.
	return t.Now.Sub(since) >= t.detachTimeout() || t.world.Host.Forbidden == "PersistentVolumeClaim"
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

// current returns the pod as it is now, or nil if it is gone.
func (t *trial) current(pod *corev1.Pod) *corev1.Pod {
	if now := t.Pods.Get(pod.Namespace, pod.Name); now != nil && now.UID == pod.UID {
		return now
	}
	return nil
}
