package controlplane

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

// PluginLabel marks a pod as the node plugin of the driver that its value names.
// See [DriverOptions.NeedsPlugin].
const PluginLabel = hollow.PluginLabel

type mount struct {
	driver string
	name   string                  // as in an Event
	volume corev1.UniqueVolumeName // empty for a volume that is never attached
}

// mount claims the pod's CSI volumes, and reports whether all are usable.
func (s *standIn) mount(t task, k *kubelet, p *podState) bool {
	if p.mounted {
		return true
	}
	if !p.admitted {
		if p.mounts, p.admitted = s.resolve(p.pod); !p.admitted {
			s.due(t, time.Now().Add(pollInterval))
			return false
		}
		if len(p.mounts) > 0 {
			s.queue.Add(task{node: t.node})
		}
	}
	node, err := s.nodeCache.Get(t.node)
	for _, m := range p.mounts {
		if err != nil || !s.served(k, m.driver) {
			return false
		}
		attached := slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == m.volume })
		if m.volume != "" && (!attached || !slices.Contains(node.Status.VolumesInUse, m.volume)) {
			return false
		}
	}
	for _, m := range p.mounts {
		k.record(Published, m.name)
	}
	p.mounted = true
	return true
}

// unmount releases the pod's volumes if their plugins allow, and reports whether it holds none.
func (s *standIn) unmount(node string, k *kubelet, p *podState) bool {
	if p.mounted {
		if slices.ContainsFunc(p.mounts, func(m mount) bool { return !s.served(k, m.driver) }) {
			return false
		}
		for _, m := range p.mounts {
			k.record(Unpublished, m.name)
		}
	}
	if len(p.mounts) > 0 {
		p.mounts = nil
		s.queue.Add(task{node: node})
	}
	return true
}

// served takes a plugin to stop serving as soon as it is told to terminate.
func (s *standIn) served(k *kubelet, driver string) bool {
	if k.settings.Stopped[driver] || k.settings.Crashing[driver] {
		return false
	}
	if !s.drivers[driver].NeedsPlugin {
		return true
	}
	for _, p := range k.pods {
		if p.pod.Labels[PluginLabel] == driver && !p.gone && p.pod.DeletionTimestamp == nil && p.pod.Status.Phase == corev1.PodRunning {
			return true
		}
	}
	return false
}

// resolve lists the pod's CSI volumes, or reports false while a claim is not bound.
func (s *standIn) resolve(pod *corev1.Pod) ([]mount, bool) {
	var mounts []mount
	for _, v := range pod.Spec.Volumes {
		var name string
		switch {
		case v.CSI != nil:
			mounts = append(mounts, mount{driver: v.CSI.Driver, name: v.Name})
			continue
		case v.PersistentVolumeClaim != nil:
			name = v.PersistentVolumeClaim.ClaimName
		case v.Ephemeral != nil:
			name = pod.Name + "-" + v.Name
		default:
			continue
		}
		claim, err := s.claims.PersistentVolumeClaims(pod.Namespace).Get(name)
		if err != nil {
			return nil, false
		}
		pv, err := s.volumes.Get(claim.Spec.VolumeName)
		if err != nil {
			return nil, false
		}
		if csi := pv.Spec.CSI; csi != nil {
			m := mount{driver: csi.Driver, name: pv.Name}
			if !s.drivers[csi.Driver].NoAttach {
				m.volume = corev1.UniqueVolumeName("kubernetes.io/csi/" + csi.Driver + "^" + csi.VolumeHandle)
			}
			mounts = append(mounts, m)
		}
	}
	return mounts, true
}

func (s *standIn) syncVolumesInUse(ctx context.Context, name string) error {
	inUse := sets.New[corev1.UniqueVolumeName]()
	s.mu.Lock()
	k := s.kubelets[name]
	if k == nil || k.dead || k.Hollow {
		s.mu.Unlock()
		return nil
	}
	for _, p := range k.pods {
		for _, m := range p.mounts {
			inUse.Insert(m.volume)
		}
	}
	s.mu.Unlock()
	want := sets.List(inUse.Delete(""))
	node, err := s.nodeCache.Get(name)
	if err != nil || slices.Equal(node.Status.VolumesInUse, want) {
		return err
	}
	patch, err := json.Marshal(map[string]map[string][]corev1.UniqueVolumeName{"status": {"volumesInUse": want}})
	if err == nil {
		_, err = s.client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
