package preset_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/drainkit/drainkit/drain/preset"
	"github.com/drainkit/drainkit/lifecycle"
)

func TestClusterAPIDeletionKeepsTimeInThePhases(t *testing.T) {
	got, _, policy := preset.ClusterAPIDeletion(preset.ClusterAPIOptions{DrainTimeout: time.Hour, VolumeDetachTimeout: time.Minute}, time.Second)
	hour, second := lifecycle.PhaseRule{Timeout: time.Hour}, lifecycle.PhaseRule{Timeout: time.Second}
	want := lifecycle.DeletionPolicy{Cordon: hour, Drain: hour,
		VolumeWait: lifecycle.PhaseRule{Timeout: time.Minute}, DeleteNode: second, ReleaseFinalizer: second}
	if got != want || policy.Timeout != 0 || policy.Volumes.DetachTimeout != time.Minute {
		t.Errorf("phases %+v, drain %+v", got, policy)
	}
}

func TestClusterAPIDeletionReadsHooksAndOptOuts(t *testing.T) {
	const hook = ".delete.hook.machine.cluster.x-k8s.io/"
	got, hooks, _ := preset.ClusterAPIDeletion(preset.ClusterAPIOptions{MachineAnnotations: map[string]string{
		"pre-drain" + hook + "b": "", "pre-drain" + hook + "a": "", "pre-terminate" + hook + "c": "", "example.com/other": "",
		"machine.cluster.x-k8s.io/exclude-node-draining": "", "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach": "",
	}}, 0)
	if skipped := (lifecycle.PhaseRule{Skip: true}); got != (lifecycle.DeletionPolicy{Cordon: skipped, Drain: skipped, VolumeWait: skipped}) {
		t.Errorf("phases %+v", got)
	}
	want := lifecycle.Hooks{PreDrain: []string{"pre-drain" + hook + "a", "pre-drain" + hook + "b"}, PreTerminate: []string{"pre-terminate" + hook + "c"}}
	if !reflect.DeepEqual(hooks, want) {
		t.Errorf("hooks %+v", hooks)
	}
}
