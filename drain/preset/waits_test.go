package preset_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/preset"
)

func TestAnAwaitedPodOutlastsASilenceOfItsNode(t *testing.T) {
	for _, c := range []struct {
		peer   bool
		silent time.Duration
		want   drain.PodState
	}{{false, 2 * time.Second, drain.StateAwaited}, {false, 5 * time.Minute, drain.StateAbandoned}, {true, 24 * time.Hour, drain.StateAwaited}} {
		got := plan(t, preset.ClusterAPI(preset.ClusterAPIOptions{PeerVerdicts: c.peer}), node(condition("Ready", "Unknown", c.silent)),
			pod("a", label("cluster.x-k8s.io/drain", "wait-completed")))
		if got.Pods[0].State != c.want || got.Final() != c.want.Stays() {
			t.Errorf("%+v: %s", c, got.Message())
		}
	}
}

func TestAHostCanAddToMCMsTimeout(t *testing.T) {
	for _, o := range []preset.MCMOptions{{MachineLabels: map[string]string{"force-deletion": "true"}}, {DrainTimeout: drain.Immediately}} {
		if timeout := preset.MCM(o).Timeout; timeout <= 0 || timeout > time.Millisecond {
			t.Errorf("%+v: %v", o, timeout)
		}
	}
}

func TestKarpenterGivesTheSchedulerFiveSeconds(t *testing.T) {
	policy := preset.Karpenter(preset.KarpenterOptions{})
	first := plan(t, policy, node(), pod("stays", tolerant))
	if first.Outcome != drain.Progressing || first.RequeueAfter <= 0 {
		t.Fatalf("%s after %v", first.Outcome, first.RequeueAfter)
	}
	late, err := policy.Plan(snapshot(node(), pod("late")), "n", first.Progress, now.Add(4*time.Second))
	if err != nil || actions(late) != "Evict late" {
		t.Errorf("%v; %s", err, late.Message())
	}
	progress := first.Progress
	for _, at := range []time.Duration{5 * time.Second, 6 * time.Second} {
		next, err := policy.Plan(snapshot(node(), pod("stays", tolerant)), "n", progress, now.Add(at))
		if progress = next.Progress; err != nil || next.Outcome != drain.Drained {
			t.Errorf("at %v: %v; %s", at, err, next.Message())
		}
	}
}

func TestKarpenterAwaitsNoUnmountOnADeadNode(t *testing.T) {
	plugin := pod("plugin", annotation(csi.ServesAnnotation, "NodePlugin=disk"))
	user := pod("user", volume(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: "disk"}}), failed, deleted(time.Hour))
	for ready, want := range map[corev1.ConditionStatus]string{"True": "", "Unknown": "Evict plugin"} {
		if got := plan(t, preset.Karpenter(preset.KarpenterOptions{}), node(condition("Ready", ready, time.Hour)), plugin, user); actions(got) != want {
			t.Errorf("Ready=%s: %s", ready, got.Message())
		}
	}
}

func TestDeletingARefusedProviderIsNotOffered(t *testing.T) {
	user := pod("user", volume(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: "disk"}}))
	for serves, fixes := range map[string]int{"": 2, "MountPod=disk": 1} {
		got := plan(t, preset.Kubectl(preset.KubectlOptions{}), node(), user, pod("mount", bare, annotation(csi.ServesAnnotation, serves)))
		if len(got.Blockers) != 1 || len(got.Blockers[0].Fixes) != fixes {
			t.Errorf("serving %q: %+v", serves, got.Blockers)
		}
	}
}
