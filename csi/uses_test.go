package csi_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
)

// claimsOnly has not read the volumes.
type claimsOnly struct{ csi.Catalog }

func (claimsOnly) Volume(string) (*corev1.PersistentVolume, bool) { return nil, false }

// volumesOnly has not read the claims.
type volumesOnly struct{ csi.Catalog }

func (volumesOnly) Claim(_, _ string) (*corev1.PersistentVolumeClaim, bool) { return nil, false }

func TestUsesOfClaims(t *testing.T) {
	catalog := disks("a", "p-data")
	odd := csi.NewCatalog([]*corev1.PersistentVolumeClaim{nil, claim("unbound", ""), claim("lost", "pv-lost")}, []*corev1.PersistentVolume{nil})
	for name, tc := range map[string]struct {
		volume  option
		catalog csi.Catalog
		want    []csi.Use
	}{
		"bound": {claims("a"), catalog, []csi.Use{{Driver: disk, Claim: "a", PersistentVolume: "pv-a", Name: diskName("a")}}},
		"generic ephemeral": {
			volume(corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}), catalog,
			[]csi.Use{{Driver: disk, Claim: "p-data", PersistentVolume: "pv-p-data", Name: diskName("p-data")}},
		},
		"inline":         {mounts(share), nil, []csi.Use{{Driver: share}}},
		"absent":         {claims("b"), catalog, nil},
		"unbound":        {claims("unbound"), odd, nil},
		"volume missing": {claims("lost"), odd, []csi.Use{{Claim: "lost", PersistentVolume: "pv-lost", Unknown: true}}},
		"no catalog":     {claims("a"), nil, []csi.Use{{Claim: "a", Unknown: true}}},
		"claims unread":  {claims("a"), volumesOnly{catalog}, []csi.Use{{Claim: "a", Unknown: true}}},
		"volumes unread": {claims("a"), claimsOnly{catalog}, []csi.Use{{Claim: "a", PersistentVolume: "pv-a", Unknown: true}}},
		"host path":      {hostPath("/data"), nil, nil},
	} {
		if diff := cmp.Diff(tc.want, csi.Uses(pod("p", "", tc.volume), tc.catalog)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestUsesOfInTreeVolumes(t *testing.T) {
	const azureURI = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d"
	ebs := &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/vol-0123"}
	badEBS := &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/what"}
	gce := &corev1.GCEPersistentDiskVolumeSource{PDName: "pd"}
	azure := &corev1.AzureDiskVolumeSource{DataDiskURI: azureURI, Kind: ptr.To(corev1.AzureManagedDisk)}
	vsphere := &corev1.VsphereVirtualDiskVolumeSource{VolumePath: "[ds] a.vmdk"}
	portworx := &corev1.PortworxVolumeSource{VolumeID: "px"}
	wwn, wwid := &corev1.FCVolumeSource{TargetWWNs: []string{"a", "b"}, Lun: ptr.To[int32](2)}, &corev1.FCVolumeSource{WWIDs: []string{"w"}}
	type (
		inline     = corev1.VolumeSource
		persistent = corev1.PersistentVolumeSource
	)
	for _, tc := range []struct {
		inline     inline
		persistent persistent
		driver     string
		name       corev1.UniqueVolumeName
	}{
		{inline{AWSElasticBlockStore: ebs}, persistent{AWSElasticBlockStore: ebs}, "ebs.csi.aws.com", "kubernetes.io/csi/ebs.csi.aws.com^vol-0123"},
		{inline{AWSElasticBlockStore: badEBS}, persistent{AWSElasticBlockStore: badEBS}, "ebs.csi.aws.com", ""},
		{
			inline{GCEPersistentDisk: gce},
			persistent{GCEPersistentDisk: gce},
			"pd.csi.storage.gke.io", "kubernetes.io/csi/pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/UNSPECIFIED/disks/pd",
		},
		{inline{AzureDisk: azure}, persistent{AzureDisk: azure}, "disk.csi.azure.com", "kubernetes.io/csi/disk.csi.azure.com^" + azureURI},
		{inline{VsphereVolume: vsphere}, persistent{VsphereVolume: vsphere}, "csi.vsphere.vmware.com", "kubernetes.io/csi/csi.vsphere.vmware.com^[ds] a.vmdk"},
		{inline{PortworxVolume: portworx}, persistent{PortworxVolume: portworx}, "pxd.portworx.com", "kubernetes.io/csi/pxd.portworx.com^px"},
		{
			inline{Cinder: &corev1.CinderVolumeSource{VolumeID: "c"}},
			persistent{Cinder: &corev1.CinderPersistentVolumeSource{VolumeID: "c"}},
			"cinder.csi.openstack.org", "kubernetes.io/csi/cinder.csi.openstack.org^c",
		},
		{
			inline{ISCSI: &corev1.ISCSIVolumeSource{TargetPortal: "portal:3260", IQN: "iqn.x", Lun: 1}},
			persistent{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: "portal:3260", IQN: "iqn.x", Lun: 1}},
			"", "kubernetes.io/iscsi/portal:3260:iqn.x:1",
		},
		{inline{FC: wwn}, persistent{FC: wwn}, "", "kubernetes.io/fc/[a b]:2"},
		{inline{FC: wwid}, persistent{FC: wwid}, "", "kubernetes.io/fc/[w]"},
	} {
		pv := persistentVolume("pv", tc.persistent)
		before := pv.DeepCopy()
		catalog := csi.NewCatalog([]*corev1.PersistentVolumeClaim{claim("c", "pv")}, []*corev1.PersistentVolume{pv})
		want := []csi.Use{{Driver: tc.driver, Name: tc.name}, {Driver: tc.driver, Name: tc.name, Claim: "c", PersistentVolume: "pv"}}
		if diff := cmp.Diff(want, csi.Uses(pod("p", "", volume(tc.inline), claims("c")), catalog)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		if diff := cmp.Diff(before, pv); diff != "" {
			t.Errorf("the volume was changed:\n%s", diff)
		}
	}
}

func TestAzureFileIsMigratedAndNFSNeedsNoDriver(t *testing.T) {
	catalog := csi.NewCatalog(
		[]*corev1.PersistentVolumeClaim{claim("file", "file"), claim("nfs", "nfs")},
		[]*corev1.PersistentVolume{
			persistentVolume("file", corev1.PersistentVolumeSource{AzureFile: &corev1.AzureFilePersistentVolumeSource{SecretName: "s", ShareName: "x"}}),
			persistentVolume("nfs", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}),
		})
	inline := volume(corev1.VolumeSource{AzureFile: &corev1.AzureFileVolumeSource{SecretName: "s", ShareName: "x"}})
	uses := csi.Uses(pod("p", "", inline, claims("file"), claims("nfs")), catalog)
	if len(uses) != 3 || uses[0].Driver != "file.csi.azure.com" || uses[1].Driver != "file.csi.azure.com" ||
		uses[2] != (csi.Use{Claim: "nfs", PersistentVolume: "nfs"}) {
		t.Errorf("got %+v", uses)
	}
}

func ordinaryPod() *corev1.Pod {
	return pod("web", "cpu=1", app("web"), args("--port=80", "--log", "$(LEVEL)"), annotated("a", "b"), hostPath("/var/log"),
		volume(corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}))
}

func TestOrdinaryPodsCostNoAllocation(t *testing.T) {
	p, catalog := ordinaryPod(), disks("a")
	providers := csi.Providers{Declared: []csi.Declaration{{Selector: labels.SelectorFromSet(labels.Set{"app": "ceph"})}}}
	s := state(p, pod("old", "", deleted), pod("new", "", nominated))
	found := 0
	allocations := testing.AllocsPerRun(10, func() {
		found += len(csi.Uses(p, catalog)) + len(providers.Serves(p)) + len(s.Deadlocks()) + len(csi.Attached(s.Node, nil, s.Pods, s.Pods, catalog))
	})
	if allocations != 0 || found != 0 {
		t.Errorf("%v allocations and %d results, want none", allocations, found)
	}
}

func TestNilInput(t *testing.T) {
	var s csi.NodeState
	if csi.Uses(nil, nil) != nil || s.Providers.Serves(nil) != nil || csi.Attached(nil, nil, nil, nil, nil) != nil || s.Deadlocks() != nil {
		t.Error("found something in nothing")
	}
	for _, r := range []csi.Remedy{s.SafeVictims(nil), s.Repair(csi.Deadlock{}, csi.RepairOptions{}), s.Forecast(nil, nil).Remedy} {
		if r.Outcome == csi.Found || r.Outcome == csi.Fits {
			t.Errorf("outcome %s for nothing", r.Outcome)
		}
	}
}

func BenchmarkOrdinaryPod(b *testing.B) {
	p, catalog := ordinaryPod(), disks("a")
	b.ReportAllocs()
	for b.Loop() {
		csi.Uses(p, catalog)
		csi.Providers{}.Serves(p)
	}
}
