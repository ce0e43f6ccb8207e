package lifecycle

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/drainkit/drainkit/internal/nodeinfo"
)

// InstanceState is what a provider says of the VM or server under a node. Any
// value but the three below counts as unknown.
type InstanceState string

const (
	// InstanceUnknown stands for an error, a timeout, or no answer.
	InstanceUnknown InstanceState = ""
	// InstanceRunning means that the instance exists and is not powered off.
	InstanceRunning InstanceState = "running"
	// InstanceStopped means that it is powered off. Paused or stopping is not enough.
	InstanceStopped InstanceState = "stopped"
	// InstanceGone means that the provider looked, and it does not exist.
	InstanceGone InstanceState = "gone"
)

func (s InstanceState) exists() bool { return s == InstanceRunning || s == InstanceStopped }

// Machine is the host's record of an instance, such as a cluster-api Machine.
type Machine struct {
	Namespace, Name string
	UID             types.UID
	// NodeName, NodeUID and ProviderID identify its node. Set those that are known.
	NodeName   string
	NodeUID    types.UID
	ProviderID string
	// Created, if set, keeps an older node from matching by its name alone.
	Created time.Time
	// Deleting is set once its deletion has begun.
	Deleting bool
}

// String returns the name, with the namespace if there is one.
func (m Machine) String() string {
	if m.Namespace == "" {
		return m.Name
	}
	return m.Namespace + "/" + m.Name
}

// Matches reports whether node is the machine's. An equal UID or providerID
// decides. An equal name counts only if neither is known to differ, and the node
// is not older than the machine.
func (m Machine) Matches(node *corev1.Node) bool {
	if node == nil {
		return false
	}
	return m.identifies(node) || m.names(node) && !node.CreationTimestamp.Time.Before(m.Created.Truncate(time.Second))
}

// names reports whether the name is equal, and nothing else is known to differ.
func (m Machine) names(node *corev1.Node) bool {
	return m.NodeName == node.Name && m.NodeUID == "" && (m.ProviderID == "" || node.Spec.ProviderID == "")
}

// identifies is a match by more than a name, which can be reused.
func (m Machine) identifies(node *corev1.Node) bool {
	return m.NodeUID != "" && m.NodeUID == node.UID || m.ProviderID != "" && m.ProviderID == node.Spec.ProviderID
}

// Facts is what has been read for a decision on one node. With the zero Facts
// a policy asks for what it needs, by a [Decision] whose Action is a read.
type Facts struct {
	// Machines are all the host's machines, perhaps from a cache.
	Machines []Machine
	// MachinesConfirmed means that Machines is complete: it was read without
	// error, from no cache, and after the node.
	MachinesConfirmed bool
	// Nodes are all nodes, read from no cache. Empty means not read.
	Nodes []*corev1.Node
	// History is read along with Nodes.
	History History
	// Instances holds the provider's answers by node name. A node that was
	// asked about has an entry, even if the answer is unknown.
	Instances map[string]InstanceState
	// NoProvider means that there is nobody to ask about instances.
	NoProvider bool
}

// machinesOf returns the machines that match a node, and those that only claim its name.
func (f Facts) machinesOf(node *corev1.Node) (matches, collisions []Machine) {
	for _, m := range f.Machines {
		switch {
		case m.Matches(node):
			matches = append(matches, m)
		case m.NodeName == node.Name:
			collisions = append(collisions, m)
		}
	}
	byName := func(a, b Machine) int { return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.UID, b.UID)) }
	slices.SortFunc(matches, byName)
	slices.SortFunc(collisions, byName)
	return matches, collisions
}

// readiness returns whether a node is Ready, and since when it is or is not. A
// node that never reported has not been Ready since its creation.
func readiness(node *corev1.Node) (ready bool, since time.Time) {
	c := nodeinfo.Readiness(node)
	return nodeinfo.Ready(node), cmp.Or(c.LastTransitionTime.UTC(), c.LastHeartbeatTime.UTC(), node.CreationTimestamp.Time)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
