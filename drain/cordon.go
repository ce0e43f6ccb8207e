package drain

import (
	"bytes"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/taints"
)

// FieldManager is the default of Cordon.FieldManager.
const FieldManager = "drainkit"

// Cordon says how a node is closed to new pods. The zero Cordon sets
// spec.unschedulable.
type Cordon struct {
	// Taint, if set, is added as well. Its effect must be NoSchedule.
	Taint *corev1.Taint
	// TaintOnly leaves spec.unschedulable alone.
	TaintOnly bool
	// ExcludeFromLoadBalancers takes the node out of external load balancers.
	ExcludeFromLoadBalancers bool
	// FieldManager is the name under which the drain's writes must be made. It
	// lets a drain see that someone else has cordoned the node since.
	FieldManager string
}

// Apply returns the node closed, and Progress that notes which marks were
// added. It returns node itself if that has them all.
//
// Opening a node ends its drain. If someone has done so since progress was
// stored, the result starts a new one.
func (c Cordon) Apply(node *corev1.Node, progress Progress) (*corev1.Node, Progress) {
	progress = progress.forNode(node)
	closed := *node
	// A taint that is there with another value stays as its owner set it.
	tainted := c.Taint != nil && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return c.Taint.MatchTaint(&t) })
	cordoned := !c.TaintOnly && !node.Spec.Unschedulable
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	labelled := c.ExcludeFromLoadBalancers && !excluded

	taken := progress.s.Marks.Unschedulable && progress.s.Marks.cordonedByOther(node)
	if progress.s.Marks.Closed && (cordoned || c.TaintOnly && tainted || taken) {
		progress = progress.renewed()
	}
	m := &progress.s.Marks
	if m.Closed && !cordoned && !tainted && !labelled && !taken {
		return node, progress
	}

	progress.s.Revision++
	m.Closed = true
	m.Unschedulable = cordoned || m.Unschedulable && !taken
	if cordoned {
		m.Manager = c.FieldManager
	}
	closed.Spec.Unschedulable = closed.Spec.Unschedulable || cordoned
	if tainted {
		closed.Spec.Taints, _ = taints.Add(node.Spec.Taints, *c.Taint)
		m.Taints, _ = taints.Add(m.Taints, *c.Taint)
	}
	if labelled {
		m.LoadBalancers = true
		closed.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: "drainkit"}
		maps.Copy(closed.Labels, node.Labels)
	}
	if !cordoned && !tainted && !labelled {
		return node, progress
	}
	return &closed, progress
}

// Uncordon returns a copy of the node without the marks that this drain added.
// Whatever someone else added stays.
func (p Progress) Uncordon(node *corev1.Node) *corev1.Node {
	m := p.forNode(node).s.Marks
	open := node.DeepCopy()
	if m.Unschedulable && !m.cordonedByOther(node) {
		open.Spec.Unschedulable = false
	}
	for _, taint := range m.Taints {
		open.Spec.Taints, _ = taints.Remove(open.Spec.Taints, taint)
	}
	if m.LoadBalancers {
		delete(open.Labels, corev1.LabelNodeExcludeBalancers)
	}
	return open
}

// cordonedByOther reports whether the server credits spec.unschedulable to
// another field manager, as it does after kubectl uncordon and cordon.
func (m marks) cordonedByOther(node *corev1.Node) bool {
	for _, entry := range node.ManagedFields {
		if m.writtenBy(entry.Manager) || entry.FieldsV1 == nil {
			continue
		}
		if fields, err := entry.FieldsV1.MarshalJSON(); err == nil && bytes.Contains(fields, []byte(`"f:unschedulable"`)) {
			return true
		}
	}
	return false
}

// writtenBy allows for a client that knows only the default name.
func (m marks) writtenBy(manager string) bool {
	return manager == FieldManager || manager != "" && manager == m.Manager
}
