package taints

import (
	"cmp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// TaintEvictionPlanner decides when each pod must leave a node. [Planner] is the
// default; wrap it to change a rule. An implementation must be pure, and must
// not change its input.
type TaintEvictionPlanner interface {
	// Plan takes the State of the previous plan for this node, or the zero State.
	Plan(node *corev1.Node, pods []*corev1.Pod, state State, now time.Time) Plan
}

// TaintEvictionPlannerFunc adapts a function to [TaintEvictionPlanner].
type TaintEvictionPlannerFunc func(node *corev1.Node, pods []*corev1.Pod, state State, now time.Time) Plan

// Plan calls f.
func (f TaintEvictionPlannerFunc) Plan(node *corev1.Node, pods []*corev1.Pod, state State, now time.Time) Plan {
	return f(node, pods, state, now)
}

// Plan is what a node's taints mean for its pods at one instant.
type Plan struct {
	// Pods has one decision for each pod, ordered by namespace, name and UID.
	Pods []Decision
	// State is to be saved, and passed to the next Plan call.
	State State
}

// NextWake returns the earliest deadline that is still ahead, if there is one.
// Plan again then, and whenever the node or one of its pods changes.
func (p Plan) NextWake() (at time.Time, ok bool) {
	for _, d := range p.Pods {
		if d.When == Later && !d.Terminating && (!ok || d.At.Before(at)) {
			at, ok = d.At, true
		}
	}
	return at, ok
}

// When says whether a pod has a deadline, and whether it has come.
type When int

const (
	// Never means that no taint now on the node evicts the pod.
	Never When = iota
	// Later means that the pod may stay until [Decision.At].
	Later
	// Now means that the pod must go.
	Now
)

// String returns "never", "later" or "now".
func (w When) String() string {
	switch w {
	case Never:
		return "never"
	case Later:
		return "later"
	case Now:
		return "now"
	default:
		return "When(" + strconv.Itoa(int(w)) + ")"
	}
}

// PodRef names one pod. A replacement under the same name has another UID.
type PodRef struct {
	Namespace, Name string
	UID             types.UID
}

// String returns "namespace/name".
func (r PodRef) String() string { return r.Namespace + "/" + r.Name }

func (r PodRef) compare(other PodRef) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name), cmp.Compare(r.UID, other.UID))
}

// Decision says when one pod must leave, and why.
type Decision struct {
	Pod  PodRef
	When When
	// At is the deadline, in UTC, or zero for Never. It is the time of the plan
	// for a taint that the pod does not tolerate for any time at all.
	At time.Time
	// Taint is the one with the earliest deadline, or the first by key if none
	// has a deadline. It is nil if the node has no NoExecute taint.
	Taint *corev1.Taint
	// Toleration is the first that matches Taint, or nil if none does.
	Toleration *corev1.Toleration
	// Terminating means that the pod is being deleted already, and needs no action.
	Terminating bool
}

// Pending reports whether the pod has yet to be evicted, now or later.
func (d Decision) Pending() bool { return d.When != Never && !d.Terminating }
