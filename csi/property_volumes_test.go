package csi_test

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
)

// source is one kind of storage as a PersistentVolume and inline, and what Kubernetes calls it.
type source struct {
	persistent corev1.PersistentVolumeSource
	inline     corev1.VolumeSource
	driver     string
	// name is empty if the node's status has none, and "?" if only the translator knows it.
	name corev1.UniqueVolumeName
}

func (d dice) source(id string) source {
	type pv = corev1.PersistentVolumeSource
	type in = corev1.VolumeSource
	ebs, gce := &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-" + id}, &corev1.GCEPersistentDiskVolumeSource{PDName: id}
	azure := &corev1.AzureDiskVolumeSource{DiskName: id, DataDiskURI: "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/" + id}
	vsphere, portworx := &corev1.VsphereVirtualDiskVolumeSource{VolumePath: id}, &corev1.PortworxVolumeSource{VolumeID: id}
	byWWN, byWWID := &corev1.FCVolumeSource{TargetWWNs: []string{id}, Lun: ptr.To[int32](2)}, &corev1.FCVolumeSource{WWIDs: []string{id}}
	nfs := &corev1.NFSVolumeSource{Server: id}
	named := func(format string) corev1.UniqueVolumeName {
		return corev1.UniqueVolumeName("kubernetes.io/" + fmt.Sprintf(format, id))
	}
	if d.oneIn(2) {
		return source{pv{CSI: &corev1.CSIPersistentVolumeSource{Driver: disk, VolumeHandle: id}}, in{CSI: &corev1.CSIVolumeSource{Driver: disk}}, disk, named("csi/" + disk + "^%s")}
	}
	return pick(d,
		source{pv{AWSElasticBlockStore: ebs}, in{AWSElasticBlockStore: ebs}, "ebs.csi.aws.com", named("csi/ebs.csi.aws.com^vol-%s")},
		source{pv{GCEPersistentDisk: gce}, in{GCEPersistentDisk: gce}, "pd.csi.storage.gke.io", named("csi/pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/UNSPECIFIED/disks/%s")},
		source{pv{AzureDisk: azure}, in{AzureDisk: azure}, "disk.csi.azure.com", named("csi/disk.csi.azure.com^/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/%s")},
		source{pv{AzureFile: &corev1.AzureFilePersistentVolumeSource{SecretName: "s", ShareName: id}}, in{AzureFile: &corev1.AzureFileVolumeSource{SecretName: "s", ShareName: id}}, "file.csi.azure.com", "?"},
		source{pv{Cinder: &corev1.CinderPersistentVolumeSource{VolumeID: id}}, in{Cinder: &corev1.CinderVolumeSource{VolumeID: id}}, "cinder.csi.openstack.org", named("csi/cinder.csi.openstack.org^%s")},
		source{pv{VsphereVolume: vsphere}, in{VsphereVolume: vsphere}, "csi.vsphere.vmware.com", named("csi/csi.vsphere.vmware.com^%s")},
		source{pv{PortworxVolume: portworx}, in{PortworxVolume: portworx}, "pxd.portworx.com", named("csi/pxd.portworx.com^%s")},
		source{pv{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: "p", IQN: id, Lun: 1}}, in{ISCSI: &corev1.ISCSIVolumeSource{TargetPortal: "p", IQN: id, Lun: 1}}, "", named("iscsi/p:%s:1")},
		source{pv{FC: byWWN}, in{FC: byWWN}, "", named("fc/[%s]:2")},
		source{pv{FC: byWWID}, in{FC: byWWID}, "", named("fc/[%s]")},
		source{pv{NFS: nfs}, in{NFS: nfs}, "", ""})
}

// partialCatalog has not read the claims and volumes of some names.
type partialCatalog struct {
	csi.Catalog
	unread []string
}

func (c partialCatalog) Claim(namespace, name string) (*corev1.PersistentVolumeClaim, bool) {
	if slices.Contains(c.unread, name) {
		return nil, false
	}
	return c.Catalog.Claim(namespace, name)
}

func (c partialCatalog) Volume(name string) (*corev1.PersistentVolume, bool) {
	if slices.Contains(c.unread, name) {
		return nil, false
	}
	return c.Catalog.Volume(name)
}

func TestPropertyUsesFindsEveryVolumeHoweverItIsDeclared(t *testing.T) {
	for seed := range uint64(worlds / 3) {
		d, p := newDice(seed), pod("p", "")
		allClaims, allVolumes := []*corev1.PersistentVolumeClaim{nil}, []*corev1.PersistentVolume{nil}
		var want []csi.Use
		var notRead []string
		for i := range d.IntN(4) {
			id := fmt.Sprint("v", i)
			s, v := d.source(id), corev1.Volume{Name: id}
			use := csi.Use{Driver: s.driver, Name: s.name, Claim: id, PersistentVolume: "pv-" + id}
			switch d.IntN(3) {
			case 0:
				v.VolumeSource, use.Claim, use.PersistentVolume = s.inline, "", ""
				if s.inline.CSI != nil {
					use.Name = ""
				}
			case 1:
				v.Ephemeral, use.Claim = &corev1.EphemeralVolumeSource{}, "p-"+id
			case 2:
				v.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: id}
			}
			c, pv := claim(use.Claim, use.PersistentVolume), persistentVolume(use.PersistentVolume, s.persistent)
			switch trouble := d.IntN(12); {
			case use.Claim == "":
			case trouble == 0:
				c.Namespace, use = "other", csi.Use{}
			case trouble == 1:
				c.Spec.VolumeName, use = "", csi.Use{}
			case trouble == 2:
				notRead, use = append(notRead, c.Name), csi.Use{Claim: c.Name, Unknown: true}
			case trouble == 3:
				notRead, use = append(notRead, pv.Name), csi.Use{Claim: c.Name, PersistentVolume: pv.Name, Unknown: true}
			case trouble == 4:
				pv, use = nil, csi.Use{Claim: c.Name, PersistentVolume: pv.Name, Unknown: true}
			}
			p.Spec.Volumes, allClaims, allVolumes = append(p.Spec.Volumes, v), append(allClaims, c), append(allVolumes, pv)
			if use != (csi.Use{}) {
				want = append(want, use)
			}
		}
		got := csi.Uses(p, partialCatalog{csi.NewCatalog(allClaims, allVolumes), notRead})
		if !slices.EqualFunc(got, want, func(got, want csi.Use) bool {
			if want.Name == "?" {
				want.Name = got.Name
			}
			return got == want
		}) {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
		}
	}
}

// Each volume shows in any of the three places, and has any mix of users.
func TestPropertyAttachedListsEachAwaitedVolumeOnce(t *testing.T) {
	for seed := range uint64(worlds) {
		d, n := newDice(seed), node("")
		ids := []string{"a", "b", "c"}[:d.IntN(4)]
		catalog := partialCatalog{Catalog: disks(ids...)}
		attachments, leaving, staying := []*storagev1.VolumeAttachment{nil}, pods{nil}, pods{nil}
		var want []csi.Attachment
		for _, id := range ids {
			a, known := csi.Attachment{Name: diskName(id), Driver: disk, InUse: d.oneIn(2)}, !d.oneIn(6)
			listed := d.oneIn(2)
			if listed {
				n.Status.VolumesAttached = append(n.Status.VolumesAttached, corev1.AttachedVolume{Name: a.Name})
			}
			if a.InUse {
				n.Status.VolumesInUse = append(n.Status.VolumesInUse, a.Name)
			}
			va := &storagev1.VolumeAttachment{Spec: storagev1.VolumeAttachmentSpec{Attacher: disk, NodeName: pick(d, "n1", "n1", "n2")}}
			va.Name, va.Spec.Source.PersistentVolumeName = fmt.Sprintf("csi-%x", sha256.Sum256([]byte("d-"+id+disk+va.Spec.NodeName))), ptr.To("pv-"+id)
			if va.Spec.NodeName == "n1" {
				a.VolumeAttachment, a.PersistentVolume = va.Name, "pv-"+id
				if d.oneIn(4) {
					a.DetachError, va.Status.DetachError = "busy", &storagev1.VolumeError{Message: "busy"}
				}
				if known && d.oneIn(6) {
					a.PersistentVolume = ""
					va.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: &corev1.PersistentVolumeSpec{
						PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: disk, VolumeHandle: "d-" + id}}}}
				}
			}
			va.Status.Attached = d.oneIn(2)
			a.Unconfirmed = !listed && (!va.Status.Attached || a.VolumeAttachment == "")
			failed := !va.Status.Attached && d.oneIn(3)
			if failed {
				va.Status.AttachError = &storagev1.VolumeError{Message: "no such disk"}
			}
			attachments = append(attachments, va)
			if !known {
				catalog.unread = append(catalog.unread, "pv-"+id)
				if !listed && !a.InUse {
					a.Name = ""
				}
			}
			// With its PersistentVolume unread, only the attachment ties a volume to its claim.
			traceable := known || a.VolumeAttachment != ""
			for i := range d.IntN(3) {
				user := pod(fmt.Sprint(id, i), "", claims(id), claims(id))
				if leaving = slices.Insert(leaving, 0, user); traceable {
					a.Users, a.PersistentVolume = append(a.Users, user), "pv-"+id
				}
			}
			kept := d.oneIn(4)
			if kept {
				staying = append(staying, pod("keeper-"+id, "", claims(id)))
			}
			staying = append(staying, pod("finished-"+id, "", claims(id), phase(corev1.PodSucceeded)))
			if (listed || a.InUse || a.VolumeAttachment != "") && (!kept || !traceable) && (!failed || listed || a.VolumeAttachment == "") {
				want = append(want, a)
			}
		}
		d.Shuffle(len(attachments), reflect.Swapper(attachments))
		slices.Reverse(n.Status.VolumesAttached)
		slices.SortStableFunc(want, func(a, b csi.Attachment) int { return min(1, len(b.Name)) - min(1, len(a.Name)) })
		if got := csi.Attached(n, attachments, leaving, staying, catalog); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got\n%+v\nwant\n%+v", seed, got, want)
		}
	}
}
