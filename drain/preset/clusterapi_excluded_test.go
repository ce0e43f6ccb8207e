package preset_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/preset"
)

func TestExcludingTheDrainKeepsTheVolumeWait(t *testing.T) {
	const noDrain, noWait = "machine.cluster.x-k8s.io/exclude-node-draining", "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"
	for name, tc := range map[string]struct {
		annotations, labels map[string]string
		want                drain.Outcome
	}{
		"alone":         {map[string]string{noDrain: ""}, nil, drain.Progressing},
		"both":          {map[string]string{noDrain: "", noWait: ""}, nil, drain.Drained},
		"a skipped pod": {map[string]string{noDrain: ""}, map[string]string{"cluster.x-k8s.io/drain": "skip"}, drain.Drained},
	} {
		snapshot := drain.NewSnapshot(
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: corev1.NodeStatus{VolumesInUse: []corev1.UniqueVolumeName{"kubernetes.io/csi/disk^1"}}},
			&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk", VolumeHandle: "1"}}}},
			&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}},
			&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: "db", Labels: tc.labels}, Spec: corev1.PodSpec{NodeName: "a",
				Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}}})
		plan, err := preset.ClusterAPI(preset.ClusterAPIOptions{MachineAnnotations: tc.annotations}).Plan(snapshot, "a", drain.Progress{}, time.Unix(1e9, 0))
		if err != nil || plan.Outcome != tc.want || len(plan.Actions) > 0 {
			t.Errorf("%s: %+v, %v", name, plan, err)
		}
	}
}

func TestMCMForcesEachKindOfDrainByItsOwnLabel(t *testing.T) {
	for label, forKeptNode := range map[string]bool{"force-drain": true, "force-deletion": false} {
		for _, keeps := range []bool{true, false} {
			if got := preset.MCM(preset.MCMOptions{MachineLabels: map[string]string{label: "True"}, KeepsNode: keeps}).DisableEviction; got != (keeps == forKeptNode) {
				t.Errorf("%s, KeepsNode %v: forced is %v", label, keeps, got)
			}
		}
	}
}
