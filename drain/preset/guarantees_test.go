package preset_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/draintest"
	"github.com/drainkit/drainkit/drain/preset"
)

func TestEveryPresetKeepsTheGuarantees(t *testing.T) {
	const capi, autoscaler = "cluster.x-k8s.io/drain", "cluster-autoscaler.kubernetes.io/"
	capiHooks := []edit{label(capi, "skip"), label(capi, "wait-completed"), label("tier", "first"), label("tier", "last")}
	karpenterHooks := []edit{critical, annotation("karpenter.sh/do-not-disrupt", "true"), annotation("karpenter.sh/do-not-disrupt", "3m")}
	hooks := map[string][]edit{
		"cluster-api": capiHooks, "cluster-api with rules": capiHooks,
		"karpenter": karpenterHooks, "karpenter with a deadline": karpenterHooks,
		"cluster-autoscaler": {annotation(autoscaler+"safe-to-evict", "true"), annotation(autoscaler+"safe-to-evict", "false"),
			annotation(autoscaler+"safe-to-evict", "on-completion"), annotation(autoscaler+"enable-ds-eviction", "false")},
	}
	for _, peer := range []bool{false, true} {
		policies := everyPreset(peer)
		for name, policy := range map[string]drain.Policy{
			"kubectl with force": preset.Kubectl(preset.KubectlOptions{Force: true, IgnoreDaemonSets: true, DeleteEmptyDirData: true,
				SkipWaitForDeleteTimeout: time.Minute, PeerVerdicts: peer}),
			"cluster-api with rules": preset.ClusterAPI(preset.ClusterAPIOptions{PeerVerdicts: peer, Rules: []preset.MachineDrainRule{
				{Name: "a", Behavior: "Drain", Order: -1, Pods: []preset.PodSelector{{Selector: selector("tier", "first")}}},
				{Name: "b", Behavior: "Drain", Order: 1, Pods: []preset.PodSelector{{Selector: selector("tier", "last")}}},
			}}),
			"mcm with force-deletion":   preset.MCM(preset.MCMOptions{MachineLabels: map[string]string{"force-deletion": "True"}, PeerVerdicts: peer}),
			"karpenter with a deadline": preset.Karpenter(preset.KarpenterOptions{Deadline: now, PeerVerdicts: peer}),
		} {
			policies[name] = policy
		}
		for name, policy := range policies {
			t.Run(fmt.Sprintf("%s/PeerVerdicts=%v", name, peer), func(t *testing.T) {
				t.Parallel()
				draintest.Config{Pods: hooks[name], Worlds: 120}.Check(t, policy)
			})
		}
	}
}
