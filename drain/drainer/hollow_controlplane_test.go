//go:build controlplane

package drainer_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// These scenarios depend on how a pod ends or a volume is released. Under this
// name, newScene gives their node the real kubelet's code.
func TestOnAHollowKubelet(t *testing.T) {
	t.Parallel()
	for name, scenario := range map[string]func(*testing.T){
		"providers":      TestProvidersOutliveTheirUsersWithNoOrderRule,
		"skipped volume": TestVolumeOfASkippedPodIsNotAwaited,
		"unreachable":    TestUnreachableNodeEndsWithWhatWasAbandoned,
		"failing detach": TestFailingDetachIsNamedAndTheWaitIsBounded,
		"serial volumes": TestSerialVolumesWaitForReattachment,
		"finalizer":      TestFinalizerIsNamedAndKept,
		"escalation":     TestEscalationDeletesInTimeForTheGracePeriod,
		"returning":      TestReturningWorkloadIsEvictedThreeTimesAndLeft,
	} {
		t.Run(name, scenario)
	}
}

// The API does not show all that a machine does, so this goes by the machine's own record.
func TestDrainedIsTrueOnAHollowMachine(t *testing.T) {
	s := newScene(t)
	disk := s.Driver("disk", cp.DriverOptions{NeedsPlugin: true, DetachDelay: time.Second})
	share := s.Driver("share", cp.DriverOptions{NeedsPlugin: true, NoAttach: true})
	slow := cp.Annotate(cp.StopDelay, "2s")
	s.Deployment("disk", 1, cp.PluginFor(disk))
	s.Deployment("share", 1, cp.PluginFor(share))
	s.Claim("data", disk)
	s.Claim("files", share)
	s.StatefulSet("db", 1, cp.Mount("data"), slow)
	s.StatefulSet("web", 1, cp.Mount("files"), cp.MountInline("scratch", share), slow)
	s.StatefulSet("deaf", 1, cp.Annotate(cp.StopDelay, "1h"), func(p *corev1.PodTemplateSpec) { p.Spec.TerminationGracePeriodSeconds = ptr.To[int64](3) })
	for _, app := range []string{"db", "web", "deaf"} {
		s.WaitReady(app, 1)
	}

	start := time.Now()
	s.run(drainer.Config{}, nil)
	if n := len(s.a.Attachments()) + len(s.a.Get().Status.VolumesAttached); n > 0 {
		t.Error("Drained with a volume still attached")
	}
	happened := s.a.Timeline().Since(start)
	for _, order := range []cp.Timeline{
		{cp.At(cp.ContainerStopped, "db-0"), cp.At(cp.Unpublished, s.Volume("data")), cp.At(cp.Unstaged, s.Volume("data")), cp.At(cp.PluginDown, disk)},
		{cp.At(cp.ContainerStopped, "web-0"), cp.At(cp.Unpublished, s.Volume("files")), cp.At(cp.PluginDown, share)},
		{cp.At(cp.Unpublished, "scratch"), cp.At(cp.PluginDown, share)},
		{cp.At(cp.ContainerStopped, "deaf-0")},
	} {
		if !happened.InOrder(order...) {
			t.Errorf("by the time of Drained, this had not happened:\n%s", order)
		}
	}
}

func TestDaemonSetPodsThatAHollowKubeletFailsAreNeverEvicted(t *testing.T) {
	s := newScene(t)
	// The kubelet would itself evict a pod of a lower priority.
	s.deploy("web", 1, cp.Critical(), cp.Annotate(cp.StopDelay, "5s"))
	s.a.SetDiskPressure(true)
	s.DaemonSet("agent", cp.OnlyOn(s.a))
	s.Eventually("the kubelet refuses the agent", func() bool {
		return slices.ContainsFunc(s.Pods("agent"), func(p corev1.Pod) bool { return strings.Contains(p.Status.Message, "DiskPressure") })
	})
	s.spare()

	failed := sets.New[types.UID]()
	s.run(drainer.Config{Policy: drain.Policy{}.With(drain.EvictFinishedPods()), OnEvent: func(e drainer.Event) {
		if e.Kind != drainer.Planned {
			return
		}
		for _, p := range e.Plan.Pods {
			if p.Object.Status.Phase == corev1.PodFailed && p.State == drain.StateSkipped {
				failed.Insert(p.Object.UID)
			}
		}
	}}, nil)
	if n := s.user.Count("create", "pods/eviction"); n != 1 || s.removed() != "web" || failed.Len() < 2 {
		t.Errorf("%d evictions, of %q, while %d agents failed", n, s.removed(), failed.Len())
	}
}
