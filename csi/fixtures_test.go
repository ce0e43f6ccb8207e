package csi_test

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
)

const (
	disk  = "disk.example.com"
	share = "share.example.com"
)

type option func(*corev1.Pod)

// resources reads "cpu=1 memory=2Gi".
func resources(s string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, pair := range strings.Fields(s) {
		name, quantity, _ := strings.Cut(pair, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return list
}

func container(name, requests string) corev1.Container {
	return corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: resources(requests)}}
}

// pod is a ready pod of a ReplicaSet on n1.
func pod(name, requests string, options ...option) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{container("main", requests)}},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
	ownedBy("ReplicaSet")(p)
	for _, o := range options {
		o(p)
	}
	return p
}

func ownedBy(kind string) option {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: "owner", Controller: ptr.To(true)}}
	}
}

func bare(p *corev1.Pod)    { p.OwnerReferences = nil }
func unready(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionFalse }
func deleted(p *corev1.Pod) { p.DeletionTimestamp = ptr.To(metav1.Unix(1000, 0)) }

func priority(n int32) option         { return func(p *corev1.Pod) { p.Spec.Priority = &n } }
func phase(to corev1.PodPhase) option { return func(p *corev1.Pod) { p.Status.Phase = to } }
func app(name string) option {
	return func(p *corev1.Pod) { p.Labels = map[string]string{"app": name} }
}

func started(second int64) option {
	return func(p *corev1.Pod) { p.Status.StartTime = &metav1.Time{Time: time.Unix(second, 0)} }
}

func annotated(key, value string) option {
	return func(p *corev1.Pod) { p.Annotations = map[string]string{key: value} }
}

func preempted(p *corev1.Pod) {
	deleted(p)
	p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonPreemptionByScheduler,
	})
}

func stopped(p *corev1.Pod) {
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
}

func volume(source corev1.VolumeSource) option {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: source})
	}
}

func claims(name string) option {
	return volume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
}

func mounts(driver string) option {
	return volume(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: driver}})
}

func hostPath(path string) option {
	return volume(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}})
}

func args(args ...string) option {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Args = args }
}

func plugin(driver string) option {
	return func(p *corev1.Pod) {
		args("--kubelet-registration-path=/var/lib/kubelet/plugins/" + driver + "/csi.sock")(p)
		ownedBy("DaemonSet")(p)
		priority(1000)(p)
	}
}

func unscheduled(p *corev1.Pod) {
	p.Spec.NodeName = ""
	p.Status = corev1.PodStatus{Phase: corev1.PodPending}
}

func nominated(p *corev1.Pod) {
	unscheduled(p)
	p.Status.NominatedNodeName = "n1"
}

// pinned is a DaemonSet's pod that the scheduler could not place.
func pinned(node string) option {
	return func(p *corev1.Pod) {
		unscheduled(p)
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
			}}},
		}}
	}
}

func node(allocatable string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{corev1.LabelHostname: "n1"}},
		Status:     corev1.NodeStatus{Allocatable: resources("pods=250 " + allocatable)},
	}
}

func budget(app string, allowed int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}
}

func claim(name, volume string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: volume},
	}
}

func persistentVolume(name string, source corev1.PersistentVolumeSource) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: source}}
}

// disks binds each claim NAME to the volume pv-NAME, whose handle is d-NAME.
func disks(names ...string) csi.Catalog {
	var claims []*corev1.PersistentVolumeClaim
	var volumes []*corev1.PersistentVolume
	for _, name := range names {
		claims = append(claims, claim(name, "pv-"+name))
		volumes = append(volumes, persistentVolume("pv-"+name, corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: disk, VolumeHandle: "d-" + name},
		}))
	}
	return csi.NewCatalog(claims, volumes)
}

func diskName(name string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + disk + "^d-" + name)
}

// state is a node with two CPUs, whose claims were not read.
func state(pods ...*corev1.Pod) csi.NodeState {
	return csi.NodeState{Node: node("cpu=2 memory=8Gi"), Pods: pods}
}

// deadlocked has the shape that the 1.34 scheduler leaves when a plugin is added
// to a full node: three database pods, of which it has preempted one.
func deadlocked(more ...*corev1.Pod) csi.NodeState {
	s := state(slices.Concat([]*corev1.Pod{
		pod("csi", "cpu=500m", plugin(disk), nominated),
		pod("db-0", "cpu=600m", claims("db-0"), preempted, stopped),
		pod("db-1", "cpu=600m", claims("db-1")),
		pod("db-2", "cpu=600m", claims("db-2")),
		pod("csi-n2", "cpu=500m", plugin(disk), func(p *corev1.Pod) { p.Spec.NodeName = "n2" }),
	}, more)...)
	s.Catalog = disks("db-0", "db-1", "db-2")
	return s
}

func names(pods []*corev1.Pod) string {
	var names []string
	for _, p := range pods {
		names = append(names, p.Name)
	}
	return strings.Join(names, " ")
}

// summary is the outcome, the evictions, the forced deletes and the spared pods.
func summary(r csi.Remedy) string {
	parts := []string{string(r.Outcome), names(r.Evict)}
	if len(r.ForceDelete) > 0 {
		parts = append(parts, "force", names(r.ForceDelete))
	}
	for _, s := range r.Spared {
		parts = append(parts, s.Pod.Name+":"+string(s.Reason))
	}
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}
