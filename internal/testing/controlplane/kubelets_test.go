//go:build controlplane

package controlplane_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// The same checks run on both kubelets, which holds the stand-in to the real one.
func TestStandInKubelet(t *testing.T) { checkKubelet(t, cp.NodeOptions{}) }
func TestHollowKubelet(t *testing.T)  { checkKubelet(t, cp.NodeOptions{Hollow: true}) }

func checkKubelet(t *testing.T, opts cp.NodeOptions) {
	t.Parallel()
	f := plane.Fixture(t)
	opts.CPU, opts.StopDelay = "2500m", time.Second
	a := f.Node("a", opts)
	if s := a.Get().Status; s.Allocatable.Cpu().String() != opts.CPU || s.NodeInfo.KubeletVersion == "" {
		t.Errorf("%v CPUs, and version %q", s.Allocatable.Cpu(), s.NodeInfo.KubeletVersion)
	}
	disk, share := f.Driver("disk", cp.DriverOptions{NeedsPlugin: true, DetachDelay: 500 * time.Millisecond}), f.Driver("share", cp.DriverOptions{NoAttach: true})
	f.Pod("plugin", cp.PluginFor(disk))
	a.SetPullError("pending", true)
	for _, name := range []string{"plain", "running", "pending"} {
		f.Claim(name, disk)
		f.Pod(name, cp.Mount(name))
	}
	f.Claim("files", share)
	f.Pod("unattached", cp.Mount("files"), cp.MountInline("scratch", share))
	f.Job("job", cp.Annotate(cp.CompleteAfter, "200ms"))
	for _, name := range []string{"plain", "running", "unattached"} {
		f.WaitReady(name, 1)
	}
	f.WaitPhase("job", 1, corev1.PodSucceeded)
	f.Eventually("a pull has failed", func() bool { return waitsFor(f.GetPod("pending"), "ErrImagePull", "ImagePullBackOff") })
	if inUse := a.Get().Status.VolumesInUse; len(inUse) != 3 || len(a.Attachments()) != 3 {
		t.Errorf("only the three disks should show: %v", inUse)
	}

	// With its plugin up, a pod stops, unmounts and goes, and its volume detaches.
	start := time.Now()
	mustEvict(t, f, "plain")
	mustEvict(t, f, "unattached")
	a.WaitFor(start, cp.At(cp.PodTerminating, "plain"), cp.At(cp.ContainerStopped, "plain"), cp.At(cp.Unpublished, f.Volume("plain")), cp.At(cp.PodGone, "plain"))
	a.WaitFor(start, cp.At(cp.Unpublished, f.Volume("plain")), cp.At(cp.VolumeUnused, f.Volume("plain")), cp.At(cp.VolumeDetached, f.Volume("plain")))
	a.WaitFor(start, cp.At(cp.ContainerStopped, "unattached"), cp.At(cp.Unpublished, "scratch"), cp.At(cp.PodGone, "unattached"))

	// With it down, a pod that ran finishes and stays, and one that never did stays Pending.
	start = time.Now()
	a.SetPlugin(disk, cp.PluginStopped)
	if opts.Hollow {
		f.Eventually("the CSINode drops the driver", func() bool {
			node, err := f.Client.StorageV1().CSINodes().Get(t.Context(), a.Name, metav1.GetOptions{})
			return err == nil && len(node.Spec.Drivers) == 1 && node.Spec.Drivers[0].Name == share
		})
	}
	mustEvict(t, f, "running")
	mustEvict(t, f, "pending")
	a.WaitFor(start, cp.At(cp.ContainerStopped, "running"), cp.At(cp.PodFinished, "running"))
	f.Eventually("the sandbox of the Pending pod is gone", func() bool {
		return slices.ContainsFunc(f.GetPod("pending").Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse
		})
	})
	f.Consistently("both wait to unmount", time.Second, func() bool {
		running, pending := f.GetPod("running"), f.GetPod("pending")
		return running != nil && running.Status.Phase == corev1.PodSucceeded && len(a.Get().Status.VolumesInUse) == 2 &&
			pending != nil && pending.Status.Phase == corev1.PodPending && pending.Status.ContainerStatuses[0].State.Waiting != nil
	})
	a.SetPlugin(disk, cp.PluginHealthy)
	for _, name := range []string{"running", "pending"} {
		a.WaitFor(start, cp.At(cp.Unpublished, f.Volume(name)), cp.At(cp.PodGone, name))
	}

	a.SetPlugin(disk, cp.PluginCrashing)
	f.Eventually("the plugin is in a crash loop", func() bool { return waitsFor(f.GetPod("plugin"), "CrashLoopBackOff") })
	f.WaitReady("plugin", 0)

	a.Kill(time.Now())
	mustEvict(t, f, "plugin")
	f.Consistently("a dead node ends no pod", 2*time.Second, func() bool { return !a.Timeline().Has(cp.At(cp.PodGone, "plugin")) })
	a.Revive()
	a.WaitFor(start, cp.At(cp.PodGone, "plugin"))
}

func waitsFor(pod *corev1.Pod, reasons ...string) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && slices.Contains(reasons, c.State.Waiting.Reason)
	})
}
