package drain

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/drainkit/drainkit/csi"
)

// volumeState is empty until something waits for volumes, since finding them
// costs a cluster-wide list.
type volumeState struct {
	// pending are the volumes for which the drain waits.
	pending     []csi.Attachment
	attachments []*storagev1.VolumeAttachment
	// allRead is set if attachments covers every node.
	allRead bool
}

func (p *planner) awaitsDetach() bool { return !p.policy.Volumes.SkipDetachWait && !p.unreachable }

// trackVolumes lists the node's volumes, and runs the clock of each one whose
// pods are gone.
func (p *planner) trackVolumes() {
	if !p.awaitsDetach() {
		p.state.Handoffs = nil
	}
	handsOff := p.awaitsDetach() && p.usesHandoffs()
	providerNext := slices.ContainsFunc(p.leaving, func(pod *podEntry) bool {
		return len(pod.services) > 0 && pod.removable() && !pod.hasUsers()
	})
	// A running clock has to be watched, as a returning pod stops it.
	needed := len(p.leaving) == 0 || handsOff || p.awaitsDetach() && (providerNext || len(p.state.Detaching) > 0)
	if p.policy.Volumes.SkipDetachWait || !needed {
		return
	}

	if handsOff {
		p.volumes.attachments, p.volumes.allRead = list[*storagev1.VolumeAttachment](p.snapshot, Query{Kind: KindAttachment})
	}
	if !p.volumes.allRead {
		// One unread list is enough to ask for.
		snapshot := p.snapshot
		if handsOff {
			snapshot = snapshot.view(nil)
		}
		p.volumes.attachments, _ = list[*storagev1.VolumeAttachment](snapshot, Query{Kind: KindAttachment, Node: p.node.Name})
	}

	var leaving, staying []*corev1.Pod
	for _, pod := range p.pods {
		if pod.State.Stays() && pod.State != StateAbandoned {
			staying = append(staying, pod.Object)
		} else {
			leaving = append(leaving, pod.Object)
		}
	}
	clocks := p.state.Detaching
	p.state.Detaching = nil
	attached := csi.Attached(p.node, p.volumes.attachments, leaving, staying, p.snapshot)
	usersKnown := len(attached) == 0 || !p.hasUnknownUsers()
	for _, a := range attached {
		v := VolumePlan{Name: volumeName(a), Driver: a.Driver, Detail: volumeDetail(a)}
		switch {
		case p.unreachable:
			v.Left, v.Detail = true, "the node is unreachable, so it cannot detach"
		case len(a.Users) > 0 || !usersKnown:
			v.Detail = "its pod is still on the node"
		case p.elapsed(p.detachingSince(a, clocks), p.policy.Volumes.DetachTimeout):
			v.Left, v.Detail = true, "the wait for it ran out: "+v.Detail
		}
		if !v.Left {
			p.volumes.pending = append(p.volumes.pending, a)
		}
		p.plan.Volumes = append(p.plan.Volumes, v)
	}
	for k, since := range clocks {
		// A stored clock that has stopped must go at once, or it would run out
		// early should the volume lose a pod again.
		if _, running := p.state.Detaching[k]; !running && !since.After(p.state.Updated) {
			p.state.revise(p.now)
			break
		}
	}
	if handsOff {
		p.trackHandoffs()
	}
}

// hasUnknownUsers reports whether any volume may belong to a leaving pod.
// Providers do not count, or one with an unread claim would wait for itself.
func (p *planner) hasUnknownUsers() bool {
	return slices.ContainsFunc(p.leaving, func(pod *podEntry) bool {
		return len(pod.services) == 0 &&
			slices.ContainsFunc(csi.Uses(pod.Object, p.snapshot), func(u csi.Use) bool { return u.Unknown })
	})
}

func (p *planner) detachingSince(a csi.Attachment, clocks map[key]time.Time) time.Time {
	k := hashKey(a.ID())
	since, running := clocks[k]
	if !running {
		since, p.state.unsaved = p.now, true
	}
	if p.state.Detaching == nil {
		p.state.Detaching = map[key]time.Time{}
	}
	p.state.Detaching[k] = since
	return since
}

// awaitVolumes is the last wait of a drain. It reports whether that is over.
func (p *planner) awaitVolumes() bool {
	for i := range p.volumes.pending {
		p.waitForVolume(nil, &p.volumes.pending[i])
	}
	return len(p.volumes.pending) == 0
}

func (p *planner) waitForVolume(pod *podEntry, a *csi.Attachment) {
	if pod != nil {
		pod.State, pod.Detail = StateWaiting, "volume "+volumeName(*a)+" has to detach first"
	}
	b := Blocker{Reason: ReasonVolumeAttached,
		Remedy: "Check the logs of the volume's CSI controller."}
	if a.InUse {
		b.Remedy = "Check the kubelet and the volume's CSI node plugin."
	}
	volume := Ref{Kind: KindVolume, Name: a.PersistentVolume}
	switch {
	case a.VolumeAttachment != "" && a.PersistentVolume != "":
		b.Chain = []Cause{{volume, "it has not left the node"}, {Ref{Kind: KindAttachment, Name: a.VolumeAttachment}, volumeDetail(*a)}}
	case a.VolumeAttachment != "":
		b.Chain = []Cause{{Ref{Kind: KindAttachment, Name: a.VolumeAttachment}, volumeDetail(*a)}}
	case a.PersistentVolume != "":
		b.Chain = []Cause{{volume, volumeDetail(*a)}}
	default:
		b.Chain = []Cause{{RefTo(p.node), "volume " + string(a.Name) + ": " + volumeDetail(*a)}}
	}
	p.wait(pod, a.DetachError != "", b)
}

func volumeName(a csi.Attachment) string {
	return cmp.Or(a.PersistentVolume, string(a.Name), a.VolumeAttachment)
}

func volumeDetail(a csi.Attachment) string {
	switch {
	case a.DetachError != "":
		return "detaching fails: " + clip(a.DetachError, maxAnswerText)
	case a.InUse:
		return "the kubelet has not unmounted it"
	}
	return "it is still attached"
}
