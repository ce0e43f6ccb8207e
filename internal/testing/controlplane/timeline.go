package controlplane

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/podinfo"
	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

// Event is something that happened on a node, and EventKind says what.
type (
	Event     = hollow.Event
	EventKind = hollow.EventKind
)

// What happens on the machine, timed as it happens. A volume is named by its
// PersistentVolume (see [Fixture.Volume]), or if inline by its name in the pod.
const (
	ContainerStarted = hollow.ContainerStarted // of a pod; on a hollow kubelet, once for each container
	ContainerStopped = hollow.ContainerStopped
	Published        = hollow.Published // of a volume
	Unpublished      = hollow.Unpublished
	Staged           = hollow.Staged // of a volume, on a hollow kubelet only
	Unstaged         = hollow.Unstaged
	PluginUp         = hollow.PluginUp // of a driver, on a hollow kubelet only
	PluginDown       = hollow.PluginDown
)

// What shows in the API, timed as a watch delivers it, and so a little late.
const (
	PodTerminating EventKind = "PodTerminating" // it has a deletionTimestamp
	PodFinished    EventKind = "PodFinished"    // its phase is terminal
	PodGone        EventKind = "PodGone"
	VolumeUnused   EventKind = "VolumeUnused"   // it has left volumesInUse
	VolumeDetached EventKind = "VolumeDetached" // its VolumeAttachment is gone
)

// Timeline is events in the order of their times.
type Timeline []Event

// Timeline returns what has happened on the node so far.
func (n *Node) Timeline() Timeline {
	n.f.t.Helper()
	s := n.f.plane.standIn
	s.mu.Lock()
	events := slices.Clone(n.k.events)
	s.mu.Unlock()
	if n.k.Hollow {
		text, err := os.ReadFile(filepath.Join(n.dir, hollow.EventsFile))
		n.f.must(err)
		for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
			var e Event
			n.f.must(json.Unmarshal(line, &e))
			events = append(events, e)
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	return events
}

// Since returns the events from a time on, for a case that shares its node with earlier ones.
func (t Timeline) Since(start time.Time) Timeline {
	return slices.DeleteFunc(slices.Clone(t), func(e Event) bool { return e.At.Before(start) })
}

// Has reports whether the event has happened. Its time is ignored.
func (t Timeline) Has(event Event) bool { return t.index(event) >= 0 }

// InOrder reports whether all the events have happened, and first did so in this order.
func (t Timeline) InOrder(events ...Event) bool {
	at := make([]int, len(events))
	for i, event := range events {
		at[i] = t.index(event)
	}
	return !slices.Contains(at, -1) && slices.IsSorted(at)
}

func (t Timeline) index(event Event) int {
	return slices.IndexFunc(t, func(e Event) bool { return e.Kind == event.Kind && e.Subject == event.Subject })
}

func (t Timeline) String() string {
	var b strings.Builder
	for _, e := range t {
		fmt.Fprintf(&b, "%7.2f %s %s\n", e.At.Sub(t[0].At).Seconds(), e.Kind, e.Subject)
	}
	return b.String()
}

// At names an event to look for.
func At(kind EventKind, subject string) Event { return Event{Kind: kind, Subject: subject} }

// WaitFor waits until the events have happened since start, and fails the test unless in this order.
func (n *Node) WaitFor(start time.Time, events ...Event) {
	n.f.t.Helper()
	for _, e := range events {
		n.f.Eventually(fmt.Sprint(e.Kind, " ", e.Subject), func() bool { return n.Timeline().Since(start).Has(e) })
	}
	if got := n.Timeline().Since(start); !got.InOrder(events...) {
		n.f.t.Fatalf("want the order:\n%sgot:\n%s", Timeline(events), got)
	}
}

func (k *kubelet) record(kind EventKind, subject string) {
	k.events = append(k.events, Event{At: time.Now(), Kind: kind, Subject: subject})
}

// recordPod takes the pod as it was last seen, or nil.
func (k *kubelet) recordPod(old, pod *corev1.Pod, gone bool) {
	if pod.DeletionTimestamp != nil && (old == nil || old.DeletionTimestamp == nil) {
		k.record(PodTerminating, pod.Name)
	}
	if podinfo.Finished(pod) && (old == nil || !podinfo.Finished(old)) {
		k.record(PodFinished, pod.Name)
	}
	if gone {
		k.record(PodGone, pod.Name)
	}
}

func (s *standIn) observeNode(node *corev1.Node, _ bool) {
	s.configure(node.Name, func(k *kubelet) {
		for _, volume := range k.inUse {
			if !slices.Contains(node.Status.VolumesInUse, volume) {
				_, handle, _ := strings.Cut(string(volume), "^")
				k.record(VolumeUnused, handle)
			}
		}
		k.inUse = node.Status.VolumesInUse
	})
}

func (s *standIn) observeAttachment(a *storagev1.VolumeAttachment, gone bool) {
	s.queue.Add(task{attachment: a.Name})
	if gone {
		s.configure(a.Spec.NodeName, func(k *kubelet) { k.record(VolumeDetached, ptr.Deref(a.Spec.Source.PersistentVolumeName, "")) })
	}
}
