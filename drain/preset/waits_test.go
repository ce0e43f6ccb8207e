package preset_test

import (
	"testing"
	"time"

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
