package drain

import (
	"slices"
	"strings"
)

func pluginLacksRoom(in *inquiry, w wait) link {
	d := w.deadlock
	drivers := strings.Join(d.Drivers, ", ")
	b := Blocker{Reason: ReasonCSIDeadlock,
		Remedy: "Make room for the plugin by evicting pods that do not need its driver, as drainctl csi --fix does."}
	for _, victim := range d.Victims {
		b.Chain = append(b.Chain, Cause{RefTo(victim), "it cannot unmount without the node plugin of " + drivers})
	}
	var missing []string
	for name, quantity := range d.Missing {
		missing = append(missing, string(name)+" "+quantity.String())
	}
	slices.Sort(missing)
	b.Chain = append(b.Chain, Cause{RefTo(d.Plugin),
		"the node plugin of " + drivers + " cannot start: it lacks " + strings.Join(missing, ", ")})
	return link{Blocker: b, evident: in.now}
}

func volumeStays(in *inquiry, w wait) link {
	a := *w.volume
	l := link{Blocker: Blocker{Reason: ReasonVolumeAttached, Remedy: "Check the logs of the volume's CSI controller."}}
	if a.InUse {
		l.Remedy = "Check the kubelet and the volume's CSI node plugin."
	}
	if a.DetachError != "" {
		l.evident = in.now
	}
	volume, attachment := Ref{Kind: KindVolume, Name: a.PersistentVolume}, Ref{Kind: KindAttachment, Name: a.VolumeAttachment}
	switch {
	case a.VolumeAttachment != "" && a.PersistentVolume != "":
		l.Chain = []Cause{{volume, "it has not left the node"}, {attachment, volumeDetail(a)}}
	case a.VolumeAttachment != "":
		l.Chain = []Cause{{attachment, volumeDetail(a)}}
	case a.PersistentVolume != "":
		l.Chain = []Cause{{volume, volumeDetail(a)}}
	default:
		l.Chain = []Cause{{RefTo(in.node), "volume " + string(a.Name) + ": " + volumeDetail(a)}}
	}
	return l
}

func volumeNotTaken(_ *inquiry, w wait) link {
	return link{Blocker: Blocker{
		Reason: ReasonVolumeNotReattached,
		Chain:  []Cause{{Ref{Kind: KindVolume, Name: w.volume.PersistentVolume}, "no other node has attached it"}},
		Remedy: "Check that the pod that uses the volume can be scheduled elsewhere.",
	}}
}
