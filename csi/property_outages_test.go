package csi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
)

func crashing(p *corev1.Pod) {
	unready(p)
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
}

func TestPropertyAnOutageNamesThePluginWithTheBestHope(t *testing.T) {
	// In order of hope. Of equals, the first by name counts.
	states := []struct {
		put     option
		says    string
		passing bool
	}{
		{func(*corev1.Pod) {}, "has not registered", true},
		{crashing, "CrashLoopBackOff", false},
		{unready, "is not Ready", true},
		{nominated, "waits to be scheduled", true},
		{pinned("n1"), "cannot be scheduled", true},
		{deleted, "is terminating", true},
		{phase(corev1.PodFailed), "has ended", false},
	}
	hope := []int{0, 1, 1, 2, 2, 3, 3}
	seen := map[string]int{}
	for seed := range uint64(worlds / 3) {
		d, s := newDice(seed), state(pod("other-driver", "", plugin(share)), pod("user", "", mounts(disk)))
		best, want := -1, csi.Outage{Driver: disk, Trouble: "no node plugin"}
		for i := range d.IntN(4) {
			at := d.IntN(len(states))
			p := pod(fmt.Sprint("plugin-", i), "", plugin(disk), states[at].put)
			if s.Pods = append(s.Pods, p); best < 0 || hope[at] < hope[best] {
				best, want = at, csi.Outage{Driver: disk, Plugin: p, Trouble: states[at].says, Passing: states[at].passing}
			}
		}
		elsewhere := d.oneIn(2)
		if elsewhere {
			s.Pods = append(s.Pods, pod("far", "", plugin(disk), pick(d, pinned("n2"), func(p *corev1.Pod) { p.Spec.NodeName = "n2" })))
		}
		d.Shuffle(len(s.Pods), func(i, j int) { s.Pods[i], s.Pods[j] = s.Pods[j], s.Pods[i] })
		listed := pick(d, "", disk, share)
		if listed != "" && d.oneIn(2) {
			s.CSINode = &storagev1.CSINode{Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: listed}}}}
		} else if listed != "" {
			s.Node.Annotations = map[string]string{"csi.volume.kubernetes.io/nodeid": `{"` + listed + `":"id"}`}
		}
		down := best > 0 || listed == share || best < 0 && listed == "" && elsewhere
		if d.oneIn(8) {
			s.Node.Status.Conditions, down = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}, false
		}

		got := s.Outages(disk, "", disk)
		if !down && len(got) == 0 {
			seen["none"]++
			continue
		}
		if seen[want.Trouble]++; !down || len(got) != 1 || got[0].Driver != disk || got[0].Plugin != want.Plugin || got[0].Passing != want.Passing || !strings.Contains(got[0].Trouble, want.Trouble) {
			t.Fatalf("seed %d: got %v, want %v, down: %v", seed, got, want, down)
		}
	}
	if len(seen) != len(states)+2 {
		t.Errorf("the worlds reach only %v", seen)
	}
}

type deviceCatalog struct {
	csi.Catalog
	claims map[string]*resourcev1.ResourceClaim
}

func (c deviceCatalog) ResourceClaim(namespace, name string) (*resourcev1.ResourceClaim, bool) {
	return c.claims[namespace+"/"+name], true
}

func TestPropertyUsesFindsEachDriverOfEachDeviceClaim(t *testing.T) {
	for seed := range uint64(worlds / 3) {
		d, p, catalog := newDice(seed), pod("p", ""), deviceCatalog{disks(), map[string]*resourcev1.ResourceClaim{}}
		readable := !d.oneIn(4)
		var want []csi.Use
		for i := range d.IntN(4) {
			wanted, name := corev1.PodResourceClaim{Name: fmt.Sprint("c", i)}, fmt.Sprint("claim-", i)
			switch d.IntN(4) {
			case 0:
				name = "" // Its claim has not been made yet.
			case 1:
				p.Status.ResourceClaimStatuses = append(p.Status.ResourceClaimStatuses, corev1.PodResourceClaimStatus{Name: wanted.Name, ResourceClaimName: ptr.To(name)})
			default:
				wanted.ResourceClaimName = ptr.To(name)
			}
			if p.Spec.ResourceClaims = append(p.Spec.ResourceClaims, wanted); name == "" {
				continue
			}
			if !readable || d.oneIn(5) {
				want = append(want, csi.Use{Claim: name, Device: true, Unknown: true})
				continue
			}
			claim := &resourcev1.ResourceClaim{}
			catalog.claims["default/"+name] = claim
			for _, driver := range pick(d, nil, []string{"gpu"}, []string{"gpu", "gpu"}, []string{"gpu", "nic", "gpu"}) {
				if claim.Status.Allocation == nil {
					claim.Status.Allocation = &resourcev1.AllocationResult{}
				}
				devices := &claim.Status.Allocation.Devices
				if devices.Results = append(devices.Results, resourcev1.DeviceRequestAllocationResult{Driver: driver}); driver == "nic" || len(devices.Results) == 1 {
					want = append(want, csi.Use{Claim: name, Device: true, Driver: driver})
				}
			}
		}
		from := csi.Catalog(catalog)
		if !readable {
			from = catalog.Catalog
		}
		if got := csi.Uses(p, from); !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
		}
	}
}

func TestPropertyAHelperIsKnownByAllItsSigns(t *testing.T) {
	for signs := range 1 << 5 {
		p, has := pod("p", "", volume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})), func(bits int) bool { return signs&bits == bits }
		for i, sign := range []option{hostPath("/var/lib/kubelet/plugins_registry/"), hostPath("/var/run/cdi"), hostPath("/mnt"), bare, propagates} {
			if has(1 << i) {
				sign(p)
			}
		}
		var got, want []csi.Role
		if has(0b00011) {
			want = []csi.Role{csi.DeviceDriver}
		} else if has(0b11000) && signs&0b00111 != 0 {
			want = []csi.Role{csi.MountPod}
		}
		for _, service := range (csi.Providers{}).Serves(p) {
			got = append(got, service.Role)
		}
		// One that registers and propagates mounts is taken for a CSI plugin.
		if !has(0b10001) && !slices.Equal(got, want) {
			t.Errorf("signs %05b: got %v, want %v", signs, got, want)
		}
	}
}
