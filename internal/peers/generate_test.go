package peers

import (
	"fmt"
	"math/rand/v2"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
)

const (
	nodeName      = "node"
	worlds        = 600
	podsPerWorld  = 20
	liveDaemonSet = "live"
)

// world is one node and what the drain code reads around it.
type world struct {
	rng        *rand.Rand
	node       *corev1.Node
	namespaces []corev1.Namespace
	pods       []*corev1.Pod
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

func generate(seed int) *world {
	w := &world{rng: rand.New(rand.NewPCG(uint64(seed), 0))}
	w.node = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Spec:       corev1.NodeSpec{Unschedulable: true},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{
			Type:               corev1.NodeReady,
			Status:             pick[corev1.ConditionStatus](w.rng, "True", "True", "True", "False", "Unknown"),
			LastTransitionTime: metav1.NewTime(time.Now().Add(-pick(w.rng, time.Second, time.Hour))),
		}}},
	}
	for _, name := range []string{"a", "b", "c"} {
		labels := w.labels()
		labels[corev1.LabelMetadataName] = name
		w.namespaces = append(w.namespaces, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
	}
	for i := range podsPerWorld {
		w.pods = append(w.pods, w.pod(fmt.Sprintf("pod-%02d", i)))
	}
	return w
}

func (w *world) labels() map[string]string {
	labels := map[string]string{}
	for _, key := range []string{"app", "tier"} {
		if !w.oneIn(4) {
			labels[key] = pick(w.rng, "a", "b", "c")
		}
	}
	return labels
}

func (w *world) selector(keys ...string) *metav1.LabelSelector {
	key, value := pick(w.rng, append(keys, "app", "tier")...), pick(w.rng, "a", "b", "c")
	expression := func(op metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: op, Values: values}}}
	}
	return pick(w.rng, nil, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: map[string]string{key: value}},
		expression("In", value, "c"), expression("NotIn", value), expression("Exists"), expression("DoesNotExist"))
}

func (w *world) pod(name string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pick(w.rng, w.namespaces...).Name, Name: name, UID: types.UID(name),
			Labels: w.labels(), Annotations: map[string]string{}},
		Spec:   corev1.PodSpec{NodeName: nodeName},
		Status: corev1.PodStatus{Phase: pick[corev1.PodPhase](w.rng, "Running", "Running", "Running", "Pending", "Succeeded", "Failed", "Unknown")},
	}
	if !w.oneIn(6) {
		kind := pick(w.rng, [2]string{"apps/v1", "ReplicaSet"}, [2]string{"apps/v1", "StatefulSet"}, [2]string{"batch/v1", "Job"},
			[2]string{"v1", "Node"}, [2]string{"example.com/v1", "Custom"}, [2]string{"apps/v1", "DaemonSet"},
			[2]string{"apps/v1", "DaemonSet"}, [2]string{"example.com/v1", "DaemonSet"})
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: kind[0], Kind: kind[1],
			Name: pick(w.rng, liveDaemonSet, liveDaemonSet, "gone"), Controller: ptr.To(!w.oneIn(10))}}
	}
	if w.oneIn(15) {
		pod.Annotations[corev1.MirrorPodAnnotationKey] = pick(w.rng, "", "hash")
	}
	if w.oneIn(5) {
		pod.Labels["cluster.x-k8s.io/drain"] = pick(w.rng, "skip", "SKIP", "wait-completed", "WaitCompleted", "wait--completed", "drain", "")
	}
	// The peers read the real clock, so these lie far from every limit.
	if w.oneIn(6) {
		pod.DeletionTimestamp = ptr.To(metav1.NewTime(time.Now().Add(pick(w.rng, time.Hour, -10*time.Minute, -2*time.Hour))))
	}
	if w.oneIn(4) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "local", VolumeSource: pick(w.rng,
			corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
			corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}},
			corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}})})
	}
	if w.oneIn(15) {
		pod.Annotations[csi.ServesAnnotation] = pick(w.rng, "Controller=disk", "NodePlugin=disk", "StorageServer=disk")
	} else if w.oneIn(8) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "disk",
			VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: "disk"}}})
	}
	return pod
}

func (w *world) objects() []runtime.Object {
	objects := []runtime.Object{w.node}
	for i, namespace := range w.namespaces {
		objects = append(objects, &w.namespaces[i], &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: liveDaemonSet}})
	}
	for _, pod := range w.pods {
		objects = append(objects, pod)
	}
	return objects
}

func (w *world) snapshot() *drain.Snapshot {
	snapshot := drain.NewSnapshot(w.objects()...)
	snapshot.Add(drain.Query{Kind: drain.KindPod})
	return snapshot
}
