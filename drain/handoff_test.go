package drain_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/preset"
)

func mounts(claim string) podEdit {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim,
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}})
	}
}

func boundClaim(name string, source corev1.PersistentVolumeSource) []runtime.Object {
	return []runtime.Object{
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name}},
		&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: source}},
	}
}

// disk is a claim whose CSI volume is attached to n1.
func disk(name string) []runtime.Object {
	return append(boundClaim(name, corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk", VolumeHandle: name}}),
		&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: storagev1.VolumeAttachmentStatus{Attached: true},
			Spec: storagev1.VolumeAttachmentSpec{Attacher: "disk", NodeName: "n1", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}}})
}

func actedOn(plan drain.Plan) string {
	var names []string
	for _, action := range plan.Actions {
		names = append(names, action.Pod.Name)
	}
	return fmt.Sprint(names)
}

func TestOnlyPodsWithADiskOfTheirOwnTakeTurns(t *testing.T) {
	nfs := corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}
	objects := []runtime.Object{newPod("db1", mounts("a")), newPod("db2", mounts("b")), newPod("nfs1", mounts("x")), newPod("nfs2", mounts("y")),
		newPod("shares1", mounts("c")), newPod("shares2", mounts("c"))}
	for _, more := range [][]runtime.Object{disk("a"), disk("b"), disk("c"), boundClaim("x", nfs), boundClaim("y", nfs)} {
		objects = append(objects, more...)
	}
	if got := actedOn(firstPlan(t, preset.MCM(preset.MCMOptions{}), objects...)); got != "[db1 nfs1 nfs2 shares1 shares2]" {
		t.Errorf("evicted %s", got)
	}
}

func TestAStuckPodGivesUpTheTurn(t *testing.T) {
	objects := append(append(disk("a"), disk("b")...), newPod("stuck", mounts("a"), deletedAt(noon)), newPod("next", mounts("b")))
	for wait, want := range map[time.Duration]string{119 * time.Second: "[]", 2 * time.Minute: "[next]"} {
		if got := actedOn(planAt(t, preset.MCM(preset.MCMOptions{}), drain.Progress{}, noon.Add(wait), objects...)); got != want {
			t.Errorf("%v past its grace: evicted %s, want %s", wait, got, want)
		}
	}
}

func TestAFinishedPodKeepsItsTurnUntilItIsGone(t *testing.T) {
	policy, next := drain.Policy{Volumes: drain.Volumes{Serial: true}}, append(disk("b"), newPod("db2", mounts("b")))
	first := firstPlan(t, policy, append(append(disk("a"), next...), newPod("db1", mounts("a")))...)
	for name, tc := range map[string]struct {
		grace   int64
		storage []runtime.Object
	}{
		"at the kubelet's last delete": {0, disk("a")},
		"with its volume detached":     {30, disk("a")[:2]},
	} {
		ending := newPod("db1", mounts("a"), deletedAt(noon), func(pod *corev1.Pod) {
			pod.Status.Phase, pod.DeletionGracePeriodSeconds = corev1.PodSucceeded, &tc.grace
		})
		plan := planAt(t, policy, first.Progress, noon.Add(time.Second), append(append(tc.storage, next...), ending)...)
		if actedOn(first) != "[db1]" || actedOn(plan) != "[]" {
			t.Errorf("evicted %s, and then %s %s", actedOn(first), actedOn(plan), name)
		}
	}
}

func TestHandoffsDoNotGrowWithEachPair(t *testing.T) {
	const pods = 250
	afterAllEarlier := drain.DependencySourceFunc(func(pods []*corev1.Pod, _ drain.Context) (all []drain.Dependency) {
		for i, pod := range pods {
			for _, earlier := range pods[:i] {
				all = append(all, drain.Dependency{Pod: drain.RefTo(pod), After: drain.RefTo(earlier), Until: drain.UntilDetached})
			}
		}
		return all
	})
	policy := drain.Policy{Dependencies: []drain.DependencySource{afterAllEarlier}}
	var storage, users []runtime.Object
	for i := range pods {
		claim := fmt.Sprintf("pvc-%036d", i)
		storage, users = append(storage, disk(claim)...), append(users, newPod(fmt.Sprintf("p%03d", i), mounts(claim)))
	}
	data, err := json.Marshal(firstPlan(t, policy, append(users, storage...)...).Progress)
	var stored drain.Progress
	if err != nil || json.Unmarshal(data, &stored) != nil || len(data) > 64<<10 {
		t.Fatalf("%d pods take %d bytes, %v", pods, len(data), err)
	}
	// Only the first and the last pod's volumes are left, and the last pod still waits for the first's.
	left := append([]runtime.Object{users[pods-1]}, storage[len(storage)-3:]...)
	if got := actedOn(planAt(t, policy, stored, noon, append(left, storage[:3]...)...)); got != "[]" {
		t.Errorf("evicted %s while the first volume is attached", got)
	}
	if got := actedOn(planAt(t, policy, stored, noon, left...)); got != "[p249]" {
		t.Errorf("evicted %s once it has detached", got)
	}
}
