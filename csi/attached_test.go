package csi_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/csi"
)

// The name that the 1.34 attach-detach controller gave to the handle d-db-0 on n1.
const db0Attachment = "csi-f4a5a5e11d1d10be80d51fc96ce26328aaa5cc30e0a3a714563d47e7d0dd8647"

func attachment(name, node, volume string) *storagev1.VolumeAttachment {
	va := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.VolumeAttachmentSpec{Attacher: disk, NodeName: node}}
	if volume != "" {
		va.Spec.Source.PersistentVolumeName = &volume
	}
	return va
}

func nodeWith(claims ...string) *corev1.Node {
	n := node("")
	for _, name := range claims {
		n.Status.VolumesAttached = append(n.Status.VolumesAttached, corev1.AttachedVolume{Name: diskName(name)})
	}
	return n
}

func TestAttachedMergesItsSources(t *testing.T) {
	n := nodeWith("b", "a", "")
	n.Status.VolumesAttached[2].Name = ""
	n.Status.VolumesInUse = []corev1.UniqueVolumeName{diskName("a"), "kubernetes.io/iscsi/x"}
	failing, inline := attachment("va-c", "n1", "pv-c"), attachment("va-b", "n1", "")
	failing.Status.DetachError = &storagev1.VolumeError{Message: "disk is busy"}
	inline.Spec.Source.InlineVolumeSpec = &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: disk, VolumeHandle: "d-b"},
	}}
	attachments := []*storagev1.VolumeAttachment{
		failing, inline, nil, attachment("va-a", "n1", "pv-a"), attachment("elsewhere", "n2", "pv-d"),
		attachment("nameless-1", "n1", ""), attachment("nameless-2", "n1", ""), attachment("va-gone", "n1", "pv-gone"),
	}
	x, y := pod("x", "", claims("a"), claims("a")), pod("y", "", claims("a"), claims("b"))
	want := []csi.Attachment{
		{Name: diskName("a"), PersistentVolume: "pv-a", Driver: disk, VolumeAttachment: "va-a", InUse: true, Users: []*corev1.Pod{x, y}},
		{Name: diskName("b"), PersistentVolume: "pv-b", Driver: disk, VolumeAttachment: "va-b", Users: []*corev1.Pod{y}},
		{Name: diskName("c"), PersistentVolume: "pv-c", Driver: disk, VolumeAttachment: "va-c", DetachError: "disk is busy", Unconfirmed: true},
		{Name: "kubernetes.io/iscsi/x", InUse: true, Unconfirmed: true},
		{Driver: disk, VolumeAttachment: "nameless-1", Unconfirmed: true},
		{Driver: disk, VolumeAttachment: "nameless-2", Unconfirmed: true},
		{PersistentVolume: "pv-gone", Driver: disk, VolumeAttachment: "va-gone", Unconfirmed: true},
	}
	if diff := cmp.Diff(want, csi.Attached(n, attachments, []*corev1.Pod{y, nil, x}, nil, disks("a", "b", "c", "d"))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAttachmentKeepsItsID(t *testing.T) {
	va := []*storagev1.VolumeAttachment{attachment(db0Attachment, "n1", "pv-db-0")}
	for name, got := range map[string][]csi.Attachment{
		"status":           csi.Attached(nodeWith("db-0"), nil, nil, nil, disks("db-0")),
		"attachment":       csi.Attached(nodeWith(), va, nil, nil, disks("db-0")),
		"both":             csi.Attached(nodeWith("db-0"), va, nil, nil, disks("db-0")),
		"both, no catalog": csi.Attached(nodeWith("db-0"), va, nil, nil, nil),
	} {
		if len(got) != 1 || got[0].ID() != string(diskName("db-0")) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestVolumesOfStayingPodsAreNotAwaited(t *testing.T) {
	catalog := disks("db-0")
	va := []*storagev1.VolumeAttachment{attachment(db0Attachment, "n1", "pv-db-0")}
	for name, tc := range map[string]struct {
		staying *corev1.Pod
		catalog csi.Catalog
		want    int
	}{
		"shared with a leaving pod": {pod("s", "", claims("db-0")), catalog, 0},
		"volumes unread":            {pod("s", "", claims("db-0")), claimsOnly{catalog}, 0},
		"claims unread":             {pod("s", "", claims("db-0")), nil, 1},
		"finished":                  {pod("s", "", claims("db-0"), phase(corev1.PodSucceeded)), catalog, 1},
		"inline, same driver":       {pod("s", "", mounts(disk)), catalog, 1},
	} {
		leaving := []*corev1.Pod{pod("l", "", claims("db-0"))}
		if got := csi.Attached(nodeWith("db-0"), va, leaving, []*corev1.Pod{tc.staying}, tc.catalog); len(got) != tc.want {
			t.Errorf("%s: got %+v, want %d", name, got, tc.want)
		}
	}
}

func TestAttachedLeavesTheCatalogAloneForAnEmptyNode(t *testing.T) {
	pods := []*corev1.Pod{pod("p", "", claims("a"))}
	var panics struct{ csi.Catalog }
	if got := csi.Attached(nodeWith(), []*storagev1.VolumeAttachment{attachment("va", "n2", "pv-a")}, pods, pods, panics); got != nil {
		t.Errorf("got %+v", got)
	}
}
