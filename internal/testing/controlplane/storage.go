package controlplane

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// DriverOptions describes a CSI driver.
type DriverOptions struct {
	// NeedsPlugin lets volumes mount and unmount only while the node runs a pod
	// whose [PluginLabel] names the driver. Without one, a terminating pod's
	// containers stop, but it stays.
	NeedsPlugin bool
	// NoAttach is attachRequired: false, so the volumes never show in the node's status.
	NoAttach                 bool
	AttachDelay, DetachDelay time.Duration
}

// Driver registers a CSI driver on the fixture's nodes, and returns its cluster-wide name.
func (f *Fixture) Driver(name string, opts DriverOptions) string {
	f.t.Helper()
	driver := name + "." + f.Namespace + ".example.com"
	s := f.plane.standIn
	s.mu.Lock()
	s.drivers[driver] = opts
	s.mu.Unlock()
	create(f, f.Client.StorageV1().CSIDrivers(), &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: driver},
		Spec: storagev1.CSIDriverSpec{AttachRequired: ptr.To(!opts.NoAttach),
			VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral}}})
	f.drivers = append(f.drivers, driver)
	for _, n := range f.nodes {
		n.registerDrivers()
	}
	return driver
}

// Claim creates a claim and a volume of the driver, and waits until they are
// bound. The access mode is ReadWriteOnce unless given.
func (f *Fixture) Claim(name, driver string, modes ...corev1.PersistentVolumeAccessMode) *corev1.PersistentVolumeClaim {
	f.t.Helper()
	if len(modes) == 0 {
		modes = append(modes, corev1.ReadWriteOnce)
	}
	volume, size := f.Volume(name), corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	create(f, f.Client.CoreV1().PersistentVolumes(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: volume},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes,
			ClaimRef:               &corev1.ObjectReference{Namespace: f.Namespace, Name: name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: volume}},
		},
	})
	claims := f.Client.CoreV1().PersistentVolumeClaims(f.Namespace)
	claim := create(f, claims, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{AccessModes: modes, VolumeName: volume, StorageClassName: ptr.To(""),
			Resources: corev1.VolumeResourceRequirements{Requests: size}},
	})
	f.Eventually("claim "+name+" is bound", func() bool {
		var err error
		claim, err = claims.Get(f.t.Context(), name, metav1.GetOptions{})
		f.must(err)
		return claim.Status.Phase == corev1.ClaimBound
	})
	return claim
}

// Volume returns the name of the PersistentVolume that [Fixture.Claim] makes for a claim.
func (f *Fixture) Volume(claim string) string { return f.Namespace + "-" + claim }

// Attachments lists the node's VolumeAttachments.
func (n *Node) Attachments() []storagev1.VolumeAttachment {
	n.f.t.Helper()
	list, err := n.f.Client.StorageV1().VolumeAttachments().List(n.f.t.Context(), metav1.ListOptions{})
	n.f.must(err)
	return slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName != n.Name })
}

// Mount gives the pod a claim.
func Mount(claim string) PodOption {
	return mounting(claim, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
}

// MountInline gives the pod an inline volume of the driver.
func MountInline(name, driver string) PodOption {
	return mounting(name, corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: driver}})
}

func mounting(name string, source corev1.VolumeSource) PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.Volumes = append(t.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		main := &t.Spec.Containers[0]
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/mnt/" + name})
	}
}

// PluginFor makes the pod a node plugin: it gets [PluginLabel] for the
// kubelet, and the registrar and host paths that a real plugin has.
func PluginFor(driver string) PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.Labels[PluginLabel] = driver
		dir := "/var/lib/kubelet/plugins/" + driver
		hostPath := func(name, path string) corev1.Volume {
			return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}}
		}
		t.Spec.Volumes = append(t.Spec.Volumes, hostPath("socket", dir), hostPath("registry", "/var/lib/kubelet/plugins_registry"))
		t.Spec.Containers = append(t.Spec.Containers, corev1.Container{
			Name: "registrar", Image: image,
			Args:         []string{"--csi-address=/csi/csi.sock", "--kubelet-registration-path=" + dir + "/csi.sock"},
			VolumeMounts: []corev1.VolumeMount{{Name: "socket", MountPath: "/csi"}, {Name: "registry", MountPath: "/registration"}},
		})
	}
}
