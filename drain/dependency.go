package drain

import corev1 "k8s.io/api/core/v1"

// Condition is what a pod waits for of another. Each implies the ones before it.
type Condition string

const (
	// UntilEvicted waits until the other pod is terminating.
	UntilEvicted Condition = "Evicted"
	// UntilGone waits until it no longer exists.
	UntilGone Condition = "Gone"
	// UntilDetached waits until its volumes have left the node, or
	// Volumes.DetachTimeout has passed.
	UntilDetached Condition = "Detached"
	// UntilReattached waits until they are attached to another node, or
	// Volumes.ReattachTimeout has passed.
	UntilReattached Condition = "Reattached"
)

// Dependency says that Pod may leave only after another pod on the same node.
// Pods are matched by namespace and name. A dependency on a pod that stays, or
// is not on the node, is met.
type Dependency struct {
	Pod   Ref `json:"pod"`
	After Ref `json:"after"`
	// Until defaults to UntilGone.
	Until  Condition `json:"until"`
	Reason string    `json:"reason,omitempty"`
}

// DependencySource finds dependencies among the pods of a node. Like a
// PodFilter it must be pure.
type DependencySource interface {
	Dependencies(pods []*corev1.Pod, ctx Context) []Dependency
}

// DependencyFunc adapts a function to DependencySource.
type DependencyFunc func(pods []*corev1.Pod, ctx Context) []Dependency

// Dependencies calls f.
func (f DependencyFunc) Dependencies(pods []*corev1.Pod, ctx Context) []Dependency {
	return f(pods, ctx)
}
