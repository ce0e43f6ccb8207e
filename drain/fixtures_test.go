package drain_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
)

var noon = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

func newNode() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", UID: "node-uid"}}
}

type podEdit = func(*corev1.Pod)

// newPod returns a Ready pod of a ReplicaSet, on n1.
func newPod(name string, edits ...podEdit) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name + "-uid"), Labels: map[string]string{"app": name}}}
	pod.Spec.NodeName = "n1"
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	ownedBy("ReplicaSet", name)(pod)
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func ownedBy(kind, name string) podEdit {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, Controller: ptr.To(true)}}
	}
}

func bare(pod *corev1.Pod)   { pod.OwnerReferences = nil }
func failed(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }

func emptyDir(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
}

func deletedAt(t time.Time) podEdit {
	return func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = ptr.To(metav1.NewTime(t)), ptr.To[int64](30)
	}
}

func grace(seconds int64) podEdit {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = &seconds }
}

func newDaemonSet(name string) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func planAt(t *testing.T, policy drain.Policy, progress drain.Progress, now time.Time, objects ...runtime.Object) drain.Plan {
	t.Helper()
	plan, err := policy.Plan(drain.NewSnapshot(append(objects, newNode())...), "n1", progress, now)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func firstPlan(t *testing.T, policy drain.Policy, objects ...runtime.Object) drain.Plan {
	t.Helper()
	return planAt(t, policy, drain.Progress{}, noon, objects...)
}
