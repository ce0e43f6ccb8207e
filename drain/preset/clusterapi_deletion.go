package preset

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/lifecycle"
)

const (
	capiPreDrainHook     = "pre-drain.delete.hook.machine.cluster.x-k8s.io"
	capiPreTerminateHook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io"
)

// ClusterAPIDeletion returns the Policy, Hooks and Drain of a reconciler.Deletion,
// from the Machine's annotations and timeouts. nodeDeletionTimeout is the
// Machine's too, and zero is no limit.
//
// DrainTimeout bounds the cordon and the drain phase, and nodeDeletionTimeout the
// node's deletion and release, each from its own start. So a deletion goes on
// even if the node's cluster is unreachable.
func ClusterAPIDeletion(o ClusterAPIOptions, nodeDeletionTimeout time.Duration) (lifecycle.DeletionPolicy, lifecycle.Hooks, drain.Policy) {
	var hooks lifecycle.Hooks
	for _, key := range slices.Sorted(maps.Keys(o.MachineAnnotations)) {
		switch {
		case strings.HasPrefix(key, capiPreDrainHook):
			hooks.PreDrain = append(hooks.PreDrain, key)
		case strings.HasPrefix(key, capiPreTerminateHook):
			hooks.PreTerminate = append(hooks.PreTerminate, key)
		}
	}
	_, skipDrain := o.MachineAnnotations[capiExcludeDrain]
	_, skipVolumes := o.MachineAnnotations[capiExcludeVolumes]
	draining := lifecycle.PhaseRule{Skip: skipDrain, Timeout: o.DrainTimeout}
	// The phases keep the time and the opt-out. The volume wait needs the drain's true verdicts.
	o.DrainTimeout, o.MachineAnnotations = 0, maps.Clone(o.MachineAnnotations)
	delete(o.MachineAnnotations, capiExcludeDrain)
	return lifecycle.DeletionPolicy{
		Cordon:           draining,
		Drain:            draining,
		VolumeWait:       lifecycle.PhaseRule{Skip: skipVolumes, Timeout: o.VolumeDetachTimeout},
		DeleteNode:       lifecycle.PhaseRule{Timeout: nodeDeletionTimeout},
		ReleaseFinalizer: lifecycle.PhaseRule{Timeout: nodeDeletionTimeout},
	}, hooks, ClusterAPI(o)
}
