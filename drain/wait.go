package drain

import (
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/drainkit/drainkit/csi"
)

// wait is something outside the drain that has to happen first. Every wait is
// diagnosed, so no drain can stall in silence.
type wait struct {
	subject
	// pod is nil for a wait of the drain as a whole.
	pod   *resident
	stake stake
}

// subject is what is waited for. Its kind tells which fields are set.
type subject struct {
	kind     waitKind
	since    time.Time
	budget   *policyv1.PodDisruptionBudget
	volume   *csi.Attachment
	cycle    *cycle
	deadlock *csi.Deadlock
	// outage is set for any wait that a node plugin's outage may explain.
	outage *csi.Outage
	other  *resident
	peer   *peerHold
}

type waitKind uint8

const (
	noWait          waitKind = iota
	waitRefusal              // for a filter to change its mind
	waitAllowance            // for a workload to stop returning
	waitCycle                // for one pod of cycle to go
	waitDeadlock             // for the plugin of deadlock to start
	waitPlugin               // for outage to end
	waitUnmount              // for the finished pod other to be unmounted
	waitPeer                 // for another node of the set to let go of peer
	waitCompletion           // for the pod to finish
	waitGrace                // for the pod's grace period to end
	waitTermination          // for the pod to go, which has been due since
	waitReplacement          // for the replacement of a surged pod to be available
	waitAnswer               // for the server to accept the pod's removal
	waitOverlap              // for only one budget to select the pod
	waitBudget               // for room in budget
	waitRefill               // for budget to have enough healthy pods
	waitReplicas             // for those pods of budget that are not healthy
	waitDetach               // for volume to leave the node
	waitController           // for the driver of volume to detach it
	waitReattach             // for volume to reach another node
)

// stake is what the end of a wait would mean to the drain.
type stake uint8

const (
	// holds: the drain would go on. Until there is a cause or a stall, that counts as movement.
	holds stake = iota
	// idles: other things hold the drain too.
	idles
	// looms: the pod's turn has not come, or another wait explains this one.
	// Only an evident cause is reported.
	looms
)

// object identifies what is waited for.
func (w *wait) object() any {
	switch {
	case w.budget != nil:
		return w.budget
	case w.volume != nil:
		return w.volume
	case w.cycle != nil:
		return w.cycle
	case w.deadlock != nil:
		return w.deadlock
	case w.kind == waitPlugin:
		return w.outage
	}
	return w.pod
}
