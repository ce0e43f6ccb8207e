//go:build controlplane

package drainer_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/drain/preset"
	"github.com/drainkit/drainkit/internal/podinfo"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// onRealKubelet is a scene whose node a runs the kubelet's own code.
func onRealKubelet(t *testing.T, opts cp.NodeOptions, moreRoles ...string) *scene {
	t.Parallel()
	f := plane.Fixture(t)
	f.Timeout, opts.Hollow = 3*time.Minute, true
	return &scene{Fixture: f, t: t, a: f.Node("a", opts), user: f.User("drainer", f.Rules(rbacFile, append(moreRoles, requiredRole, readsRole)...)...)}
}

func (s *scene) plan() drain.Plan {
	s.t.Helper()
	plan, err := s.drainer(drainer.Config{}).Plan(s.t.Context(), s.a.Name)
	s.must(err)
	return plan
}

func (s *scene) deletePod(name string) {
	s.t.Helper()
	s.must(s.Client.CoreV1().Pods(s.Namespace).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

func TestHollowPluginThatDoesNotServe(t *testing.T) {
	s := onRealKubelet(t, cp.NodeOptions{})
	driver := s.Driver("disk", cp.DriverOptions{NeedsPlugin: true})
	s.DaemonSet("plugin", cp.PluginFor(driver), cp.Critical(), cp.OnlyOn(s.a))
	for _, app := range []string{"db", "gone"} {
		s.Claim(app, driver)
		s.StatefulSet(app, 1, cp.Mount(app))
	}
	s.deploy("web", 1)
	s.WaitReady("db", 1)
	s.WaitReady("gone", 1)

	// Its pod is Ready, and yet the kubelet has lost the driver.
	s.a.SetPlugin(driver, cp.PluginStopped)
	s.Eventually("the plan holds the database", func() bool { return s.plan().Pods[0].State != drain.StateEvicting })

	s.a.SetPullError("plugin", true)
	s.deletePod(s.Pods("plugin")[0].Name)
	s.Eventually("the new plugin fails to start", func() bool { pods := s.Pods("plugin"); return len(pods) == 1 && podinfo.Failing(&pods[0]) != "" })
	s.deletePod("gone-0")
	plan := s.run(drainer.Config{FailFast: true}, drainer.ErrBlocked)
	s.blocker(plan, drain.ReasonPluginDown, driver, "ImagePull")
	if s.removed() != "web" || len(plan.Blockers) != 2 || podinfo.Terminating(s.GetPod("db-0")) {
		t.Fatalf("removed %q; %s", s.removed(), plan.Message())
	}

	s.a.SetPlugin(driver, cp.PluginHealthy)
	s.a.SetPullError("plugin", false)
	s.deletePod(s.Pods("plugin")[0].Name)
	s.run(drainer.Config{}, nil)
	s.wantOnNode("plugin")
}

func (s *scene) csiState() csi.NodeState {
	var snapshot drain.Snapshot
	state := csi.NodeState{Node: s.a.Get(), Catalog: &snapshot, Now: time.Now()}
	for _, q := range []drain.Query{{Kind: drain.KindClaim, Namespace: s.Namespace}, {Kind: drain.KindVolume}, {Kind: drain.KindPod, Namespace: s.Namespace}} {
		objects, err := drainer.NewClient(s.Client).Read(s.t.Context(), q)
		s.must(err)
		snapshot.Add(q, objects...)
		for _, obj := range objects {
			if pod, ok := obj.(*corev1.Pod); ok {
				state.Pods = append(state.Pods, pod)
			}
		}
	}
	return state
}

// The plugin grows on a full node, and the scheduler preempts the one pod that makes room.
func TestHollowPreemption(t *testing.T) {
	for victim, deadlocks := range map[string]bool{"running": false, "pending": true} {
		t.Run(victim, func(t *testing.T) {
			s := onRealKubelet(t, cp.NodeOptions{CPU: "1", StopDelay: 2 * time.Second})
			driver := s.Driver("disk", cp.DriverOptions{NeedsPlugin: true})
			set := s.DaemonSet("plugin", cp.PluginFor(driver), cp.Critical(), cp.RequestCPU("100m"))
			old := s.WaitReady("plugin", 1)[0]
			s.a.SetPullError("pending", true)
			s.Claim("data", driver)
			s.Pod(victim, cp.Mount("data"), cp.RequestCPU("800m"))
			s.Eventually("the victim has mounted", func() bool { pod := s.GetPod(victim); return podinfo.Ready(pod) || podinfo.Failing(pod) != "" })

			rise := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("400m")}
			if f := s.csiState().Forecast(&old, rise); len(f.Preempted) != 1 || (len(f.Stuck) == 1) != deadlocks {
				t.Fatalf("forecast: %d preempted, %d stuck", len(f.Preempted), len(f.Stuck))
			}
			sets := s.Client.AppsV1().DaemonSets(s.Namespace)
			set, err := sets.Get(t.Context(), set.Name, metav1.GetOptions{})
			s.must(err)
			set.Spec.Template.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("500m")
			_, err = sets.Update(t.Context(), set, metav1.UpdateOptions{})
			s.must(err)
			s.Eventually("the preemption", func() bool { return podinfo.Terminating(s.GetPod(victim)) })
			preempted := time.Now()

			if !deadlocks {
				s.Eventually("the victim frees its room", func() bool {
					if found := s.csiState().Deadlocks(); len(found) > 0 {
						t.Fatal(found[0])
					}
					pod := s.GetPod(victim)
					return pod == nil || podinfo.Finished(pod)
				})
				s.run(drainer.Config{FailFast: true}, nil)
				return
			}
			s.Eventually("the deadlock shows", func() bool { return len(s.csiState().Deadlocks()) == 1 })
			if took := time.Since(preempted); took > time.Minute {
				t.Errorf("found after %v", took)
			}
			s.blocker(s.plan(), drain.ReasonCSIDeadlock, driver, victim)
			state := s.csiState()
			if remedy := state.Repair(state.Deadlocks()[0], csi.RepairOptions{ForceDeleteStopped: true}); len(remedy.ForceDelete) != 1 {
				t.Fatal(remedy)
			}
			s.must(s.Client.CoreV1().Pods(s.Namespace).Delete(t.Context(), victim, metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)}))
			s.a.WaitFor(preempted, cp.At(cp.PluginUp, driver), cp.At(cp.Unpublished, s.Volume("data")))
		})
	}
}

func TestHollowPluginOutlastsAVolumeThatAttachesNothing(t *testing.T) {
	for name, policy := range map[string]drain.Policy{
		"no grace":  {GraceSeconds: ptr.To[int64](0)},
		"Karpenter": preset.Karpenter(preset.KarpenterOptions{}),
	} {
		t.Run(name, func(t *testing.T) {
			s := onRealKubelet(t, cp.NodeOptions{StopDelay: time.Second})
			driver := s.Driver("share", cp.DriverOptions{NeedsPlugin: true, NoAttach: true})
			s.deploy("plugin", 1, cp.PluginFor(driver))
			s.deploy("user", 1, cp.MountInline("scratch", driver))
			start := time.Now()
			s.run(drainer.Config{Policy: policy}, nil)
			s.a.WaitFor(start, cp.At(cp.Unpublished, "scratch"), cp.At(cp.PluginDown, driver))
		})
	}
}
