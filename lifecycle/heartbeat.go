package lifecycle

import (
	"bytes"
	"cmp"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/internal/nodeinfo"
)

const (
	// A kubelet renews its Lease every ten seconds, and posts a status that has
	// not changed only every five minutes or so.
	leaseFreshFor  = time.Minute
	statusFreshFor = 10 * time.Minute
)

// notReadySince returns a time from which a node has certainly not been Ready.
// Unknown is dated by the node controller. False is dated by the kubelet, whose
// clock may be anywhere, so there the last post counts.
func notReadySince(node *corev1.Node) time.Time {
	c := nodeinfo.Readiness(node)
	if c.Status == corev1.ConditionFalse {
		return lastPost(node)
	}
	return cmp.Or(c.LastTransitionTime.UTC(), c.LastHeartbeatTime.UTC(), node.CreationTimestamp.UTC())
}

// lastPost returns when the Ready condition was last written.
func lastPost(node *corev1.Node) time.Time {
	if at := writtenAt(node, `{\"type\":\"Ready\"}`); !at.IsZero() {
		return at
	}
	c := nodeinfo.Readiness(node)
	return latest(node.CreationTimestamp.Time, latest(c.LastHeartbeatTime.Time, c.LastTransitionTime.Time))
}

// writtenAt returns when a manager of a field last wrote, by the API server's
// clock, or zero if the object does not tell.
func writtenAt(obj metav1.Object, field string) (at time.Time) {
	for _, entry := range obj.GetManagedFields() {
		if entry.Time == nil || entry.FieldsV1 == nil {
			continue
		}
		if fields, err := entry.FieldsV1.MarshalJSON(); err == nil && bytes.Contains(fields, []byte(field)) {
			at = latest(at, entry.Time.Time)
		}
	}
	return at
}

// reporting reports whether the node's status shows a live kubelet. Unknown never
// does: it is the node controller's word that the posts have stopped.
func reporting(node *corev1.Node, now time.Time) bool {
	return nodeinfo.Ready(node) || nodeinfo.Readiness(node).Status == corev1.ConditionFalse && now.Sub(lastPost(node)) < statusFreshFor
}

// renewed reports whether a Lease is fresh. A renewal that only the kubelet dates
// far in the future is none, or a dead one whose clock ran fast would hold its node
// until then. If the API server dates it so, it is our own clock that is behind.
func renewed(lease *coordinationv1.Lease, now time.Time) bool {
	if lease == nil || lease.Spec.RenewTime == nil {
		return false
	}
	if at := writtenAt(lease, `"f:renewTime"`); !at.IsZero() {
		return now.Sub(at) < leaseFreshFor
	}
	return now.Sub(lease.Spec.RenewTime.Time).Abs() < leaseFreshFor
}

func kubeletAlive(sign string) Decision {
	return decide(NoAction, ReasonKubeletAlive, "the node stays as long as its kubelet %s", sign)
}

// checkLease asks for the node's Lease, if the caller reads any.
func checkLease(node *corev1.Node, facts Facts, now time.Time) (Decision, bool) {
	lease, read := facts.Leases[node.Name]
	if facts.Leases != nil && !read {
		d := decide(ReadLease, ReasonUnconfirmed, "the node stays until its Lease has been read")
		d.Subject = node
		return d, true
	}
	return kubeletAlive("renews its Lease"), renewed(lease, now)
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
