//go:build controlplane

package drainer_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// stateful starts one pod with a volume of its own.
func (s *scene) stateful(name, driver string) {
	s.t.Helper()
	s.Claim(name, driver)
	s.StatefulSet(name, 1, cp.Mount(name))
	s.WaitReady(name, 1)
}

func TestProvidersOutliveTheirUsersWithNoOrderRule(t *testing.T) {
	s := newScene(t)
	driver := s.Driver("disk", cp.DriverOptions{NeedsPlugin: true, DetachDelay: time.Second})
	s.deploy("plugin", 1, cp.PluginFor(driver))
	s.deploy("controller", 1, cp.Annotate(csi.ServesAnnotation, "Controller="+driver))
	s.stateful("db", driver)

	s.run(drainer.Config{OnEvent: func(e drainer.Event) {
		if e.Kind == drainer.Accepted && appOf(e) != "db" && len(s.a.Attachments())+len(s.a.Get().Status.VolumesInUse) > 0 {
			t.Errorf("%s was evicted before the volume had detached", e.Action.Pod)
		}
	}}, nil)
	s.wantOnNode()
	if s.removed() != "db controller plugin" {
		t.Errorf("evicted %q", s.removed())
	}
}

func TestVolumeOfASkippedPodIsNotAwaited(t *testing.T) {
	s := newScene(t)
	driver := s.Driver("disk", cp.DriverOptions{})
	s.Claim("logs", driver)
	s.DaemonSet("agent", cp.Mount("logs"))
	s.WaitReady("agent", 1)
	s.stateful("db", driver)

	plan := s.run(drainer.Config{}, nil)
	s.wantOnNode("agent")
	if left := s.a.Attachments(); len(plan.Volumes) > 0 || len(left) != 1 || !strings.HasSuffix(*left[0].Spec.Source.PersistentVolumeName, "logs") {
		t.Errorf("listed %+v, attached %+v", plan.Volumes, left)
	}
}

func TestUnreachableNodeEndsWithWhatWasAbandoned(t *testing.T) {
	s := newScene(t)
	s.stateful("db", s.Driver("disk", cp.DriverOptions{}))
	s.deploy("web", 1)
	s.a.Kill(time.Now().Add(-6 * time.Minute))

	plan := s.run(drainer.Config{}, nil)
	if !slices.Equal(states(plan), []drain.PodState{drain.StateAbandoned, drain.StateAbandoned}) || len(plan.Volumes) != 1 || !plan.Volumes[0].Left {
		t.Errorf("plan: %s", plan.Message())
	}
	if slices.ContainsFunc(s.PodsOn(s.a), func(p corev1.Pod) bool { return p.DeletionTimestamp == nil }) || s.removed() != "db web" {
		t.Errorf("evicted %q", s.removed())
	}
}

func TestDrainedWaitsForTheDetach(t *testing.T) {
	s := newScene(t)
	s.stateful("db", s.Driver("disk", cp.DriverOptions{DetachDelay: 2 * time.Second}))

	s.run(drainer.Config{}, nil)
	if n := len(s.a.Attachments()) + len(s.a.Get().Status.VolumesAttached); n > 0 {
		t.Error("Drained with the volume still attached")
	}
}

func TestFailingDetachIsNamedAndTheWaitIsBounded(t *testing.T) {
	s := newScene(t)
	s.stateful("db", s.Driver("disk", cp.DriverOptions{}))
	s.a.SetDetachError("the disk is busy")

	s.blocker(s.run(untilBlocked, drainer.ErrBlocked), drain.ReasonVolumeAttached, "the disk is busy")
	plan := s.run(drainer.Config{Policy: drain.Policy{Volumes: drain.Volumes{DetachTimeout: 2 * time.Second}}}, nil)
	if len(plan.Volumes) != 1 || !plan.Volumes[0].Left || len(s.a.Attachments()) != 1 {
		t.Errorf("volumes: %+v", plan.Volumes)
	}
}

func TestSerialVolumesWaitForReattachment(t *testing.T) {
	s := newScene(t)
	driver := s.Driver("disk", cp.DriverOptions{AttachDelay: time.Second})
	s.stateful("one", driver)
	s.stateful("two", driver)
	b := s.spare()

	var movedBefore []int
	s.run(drainer.Config{Policy: drain.Policy{Volumes: drain.Volumes{Serial: true}}, OnEvent: func(e drainer.Event) {
		if e.Kind == drainer.Accepted {
			attached := slices.DeleteFunc(b.Attachments(), func(a storagev1.VolumeAttachment) bool { return !a.Status.Attached })
			movedBefore = append(movedBefore, len(attached))
		}
	}}, nil)
	if !slices.Equal(movedBefore, []int{0, 1}) {
		t.Errorf("volumes attached elsewhere at each eviction: %v", movedBefore)
	}
}
