package drain

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/internal/podinfo"
)

// handoff remembers the volumes of a pod that another waits for, since the
// wait goes on after the pod is gone.
type handoff struct {
	// Waiter is anyVolumePod under Volumes.Serial.
	Waiter key `json:"waiter,omitempty"`
	After  key `json:"after"`
	// Detach and Reattach name PersistentVolumes, but see detachName.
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

// takesTurns includes a deleted pod whose phase has turned while its volumes are
// still mounted, which lasts until the kubelet's own delete with no grace.
func (t terms) takesTurns(pod *resident) bool {
	return t.serial && hasClaim(pod.obj) && (!podinfo.Finished(pod.obj) || ptr.Deref(pod.obj.DeletionGracePeriodSeconds, 0) > 0)
}

func needsHandoffs(v *verdicts, g *graph) bool {
	return slices.ContainsFunc(v.leaving, func(pod *resident) bool {
		return v.terms.takesTurns(pod) || slices.ContainsFunc(g.of(pod).edges, edge.handsOff)
	})
}

// remember notes the volumes that only the pod after uses. Shared ones stay
// attached for the others.
func (s *state) remember(waiter key, after *resident, until Until, pending []csi.Attachment, now time.Time) {
	h := handoff{Waiter: waiter, After: after.key}
	replaced := metav1.GetControllerOfNoCopy(after.obj) != nil && !podinfo.Finished(after.obj)
	for _, a := range pending {
		if len(a.Users) != 1 || a.Users[0] != after.obj || a.PersistentVolume == "" {
			continue
		}
		h.Detach = append(h.Detach, detachName(a))
		if until == UntilReattached && replaced && a.VolumeAttachment != "" {
			h.Reattach = append(h.Reattach, a.PersistentVolume)
		}
	}
	known := slices.ContainsFunc(s.Handoffs, func(o handoff) bool {
		return o.Waiter == h.Waiter && o.After == h.After && (len(o.Reattach) > 0 || len(h.Reattach) == 0)
	})
	if len(h.Detach) > 0 && !known {
		s.Handoffs = append(slices.Clip(s.Handoffs), h)
		s.revise(now)
	}
}

// detachName is a name that a volume keeps once its pod is gone. With no
// VolumeAttachment read, that is only the one in the node's status.
func detachName(a csi.Attachment) string {
	if a.VolumeAttachment == "" {
		return a.ID()
	}
	return a.PersistentVolume
}

// trackHandoffs records new handoffs and moves the others along.
func (t *volumes) trackHandoffs(s *scene, v *verdicts, g *graph) {
	for _, pod := range v.leaving {
		for _, e := range g.of(pod).edges {
			if e.handsOff() {
				t.progress.remember(pod.key, e.on, e.until, t.pending, s.now)
			}
		}
		if pod.terminating && v.terms.takesTurns(pod) {
			t.progress.remember(anyVolumePod, pod, UntilReattached, t.pending, s.now)
		}
	}
	var kept []handoff
	for _, h := range t.progress.Handoffs {
		if t.advance(s, v, &h) {
			kept = append(kept, h)
		} else {
			t.progress.unsaved = true
		}
	}
	t.progress.Handoffs = kept
}

// advance reports whether a handoff is still worth keeping.
func (t *volumes) advance(s *scene, v *verdicts, h *handoff) bool {
	if !h.Expired {
		if !slices.ContainsFunc(v.leaving, func(pod *resident) bool { return h.holds(pod, v.terms) }) {
			return false
		}
		if hasKey(v.leaving, h.After) || t.undetached(*h) != nil {
			return true
		}
	}
	volume := t.notReattached(*h)
	if volume == "" || hasKey(v.pods, h.After) {
		return false
	}
	if h.Detached.IsZero() {
		h.Detached, t.progress.unsaved = s.now, true
	}
	if h.Expired = t.alarm.elapsed(h.Detached, s.policy.Volumes.ReattachTimeout); h.Expired {
		t.warnings = append(t.warnings, Warning{WarningNotReattached, Ref{Kind: KindVolume, Name: volume}, "it did not attach to another node in time"})
	}
	return true
}

func (h handoff) holds(pod *resident, t terms) bool {
	return !h.Expired && (h.Waiter == pod.key || h.Waiter == anyVolumePod && t.takesTurns(pod))
}

func hasKey(pods []*resident, k key) bool {
	return slices.ContainsFunc(pods, func(pod *resident) bool { return pod.key == k })
}

func (t *volumes) undetached(h handoff) *csi.Attachment {
	for i := range t.pending {
		if a := &t.pending[i]; len(a.Users) == 0 && (slices.Contains(h.Detach, a.PersistentVolume) || slices.Contains(h.Detach, a.ID())) {
			return a
		}
	}
	return nil
}

func (t *volumes) notReattached(h handoff) string {
	for _, volume := range h.Reattach {
		if t.elsewhere != nil && !t.elsewhere[volume] {
			return volume
		}
	}
	return ""
}

// holding returns the pod's wait for a volume whose own pod is gone, if it has one.
func (t *volumes) holding(pod *resident, v *verdicts) (subject, bool) {
	if a := t.servedBy(pod); a != nil {
		return subject{kind: waitDetach, volume: a}, true
	}
	for _, h := range t.progress.Handoffs {
		if !h.holds(pod, v.terms) || hasKey(v.leaving, h.After) {
			continue
		}
		if a := t.undetached(h); a != nil {
			return subject{kind: waitDetach, volume: a}, true
		}
		if volume := t.notReattached(h); volume != "" {
			return subject{kind: waitReattach, volume: &csi.Attachment{PersistentVolume: volume}}, true
		}
	}
	return subject{}, false
}
