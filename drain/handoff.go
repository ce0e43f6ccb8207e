package drain

import (
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/csi"
)

// handoff remembers the volumes of a pod that another waits for, since the
// wait goes on after the pod is gone.
type handoff struct {
	// Waiter is anyVolumePod under Volumes.Serial.
	Waiter key `json:"waiter,omitempty"`
	After  key `json:"after"`
	// Detach and Reattach name PersistentVolumes.
	Detach   []string `json:"detach"`
	Reattach []string `json:"reattach,omitempty"`
	// Detached is when the wait for Reattach began.
	Detached time.Time `json:"detached,omitzero"`
	// Expired keeps the warning once that wait has run out.
	Expired bool `json:"expired,omitempty"`
}

const anyVolumePod key = 0

func (e edge) handsOff() bool {
	return !e.provider && (e.until == UntilDetached || e.until == UntilReattached)
}

func (p *planner) takesTurns(pod *podEntry) bool {
	return p.policy.Volumes.Serial && !p.unreachable && hasClaim(pod.Object) && !isFinished(pod.Object)
}

func (p *planner) usesHandoffs() bool {
	return len(p.state.Handoffs) > 0 || slices.ContainsFunc(p.leaving, func(pod *podEntry) bool {
		return p.takesTurns(pod) || slices.ContainsFunc(pod.edges, edge.handsOff)
	})
}

// remember notes the volumes that only the pod after uses. Shared ones stay
// attached for the others.
func (p *planner) remember(waiter key, after *podEntry, until Until) {
	h := handoff{Waiter: waiter, After: after.key}
	replaced := metav1.GetControllerOfNoCopy(after.Object) != nil && !isFinished(after.Object)
	for _, a := range p.volumes.pending {
		if len(a.Users) != 1 || a.Users[0] != after.Object || a.PersistentVolume == "" {
			continue
		}
		h.Detach = append(h.Detach, a.PersistentVolume)
		if until == UntilReattached && replaced && a.VolumeAttachment != "" {
			h.Reattach = append(h.Reattach, a.PersistentVolume)
		}
	}
	known := slices.ContainsFunc(p.state.Handoffs, func(o handoff) bool {
		return o.Waiter == h.Waiter && o.After == h.After && (len(o.Reattach) > 0 || len(h.Reattach) == 0)
	})
	if len(h.Detach) > 0 && !known {
		p.state.Handoffs = append(p.state.Handoffs, h)
		p.state.revise(p.now)
	}
}

// trackHandoffs records new handoffs and moves the others along.
func (p *planner) trackHandoffs() {
	for _, pod := range p.leaving {
		for _, e := range pod.edges {
			if e.handsOff() {
				p.remember(pod.key, e.on, e.until)
			}
		}
		if pod.terminating && p.takesTurns(pod) {
			p.remember(anyVolumePod, pod, UntilReattached)
		}
	}
	kept := p.state.Handoffs[:0]
	for _, h := range p.state.Handoffs {
		if p.advance(&h) {
			kept = append(kept, h)
		} else {
			p.state.unsaved = true
		}
	}
	p.state.Handoffs = kept
}

// advance reports whether a handoff is still worth keeping.
func (p *planner) advance(h *handoff) bool {
	if !h.Expired {
		if !slices.ContainsFunc(p.leaving, func(pod *podEntry) bool { return p.awaits(pod, *h) }) {
			return false
		}
		if p.isLeaving(h.After) || p.undetached(*h) != nil {
			return true
		}
	}
	volume := p.notReattached(*h)
	if volume == "" || slices.ContainsFunc(p.pods, func(pod *podEntry) bool { return pod.key == h.After }) {
		return false
	}
	if h.Detached.IsZero() {
		h.Detached, p.state.unsaved = p.now, true
	}
	if h.Expired = p.elapsed(h.Detached, p.policy.Volumes.ReattachTimeout); h.Expired {
		p.warn(WarningNotReattached, Ref{Kind: KindVolume, Name: volume}, "it did not attach to another node in time")
	}
	return true
}

func (p *planner) awaits(pod *podEntry, h handoff) bool {
	return !h.Expired && (h.Waiter == pod.key || h.Waiter == anyVolumePod && p.takesTurns(pod))
}

func (p *planner) isLeaving(k key) bool {
	return slices.ContainsFunc(p.leaving, func(pod *podEntry) bool { return pod.key == k })
}

func (p *planner) undetached(h handoff) *csi.Attachment {
	for i := range p.volumes.pending {
		if a := &p.volumes.pending[i]; len(a.Users) == 0 && slices.Contains(h.Detach, a.PersistentVolume) {
			return a
		}
	}
	return nil
}

func (p *planner) notReattached(h handoff) string {
	if !p.volumes.allRead {
		return ""
	}
	for _, volume := range h.Reattach {
		if !slices.ContainsFunc(p.volumes.attachments, func(a *storagev1.VolumeAttachment) bool {
			name := a.Spec.Source.PersistentVolumeName
			return name != nil && *name == volume && a.Spec.NodeName != p.node.Name && a.Status.Attached
		}) {
			return volume
		}
	}
	return ""
}

// heldByHandoff makes a pod wait for the volumes of a pod that is gone.
func (p *planner) heldByHandoff(pod *podEntry) bool {
	for _, h := range p.state.Handoffs {
		if !p.awaits(pod, h) || p.isLeaving(h.After) {
			continue
		}
		if a := p.undetached(h); a != nil {
			p.waitForVolume(pod, a)
			return true
		}
		volume := p.notReattached(h)
		if volume == "" {
			continue
		}
		pod.State, pod.Detail = StateWaiting, "volume "+volume+" has to attach to another node first"
		p.wait(pod, false, Blocker{
			Reason: ReasonVolumeNotReattached,
			Chain:  []Cause{{Ref{Kind: KindVolume, Name: volume}, "no other node has attached it"}},
			Remedy: "Check that the pod that uses the volume can be scheduled elsewhere.",
		})
		return true
	}
	return false
}
