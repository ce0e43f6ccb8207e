//go:build controlplane

package main

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// deadlock fills a node, db last, and raises the plugin's request. The real
// scheduler then preempts db, the youngest pod, which cannot unmount.
func (l liveNode) deadlock(startOlder func(driver string)) (victim corev1.Pod) {
	driver := l.Driver("disk", cp.DriverOptions{NeedsPlugin: true})
	l.Claim("data", driver)
	l.DaemonSet("plugin", cp.PluginFor(driver), cp.RequestCPU("100m"),
		func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-node-critical" })
	l.WaitReady("plugin", 1)
	startOlder(driver)
	start := l.WaitReady("older", 1)[0].Status.StartTime
	l.Eventually("the next start time differs", func() bool { return time.Since(start.Time) > time.Second })
	l.StatefulSet("db", 1, cp.Mount("data"), cp.RequestCPU("900m"))
	victim = l.WaitReady("db", 1)[0]

	l.run("csi --rise cpu=50m").want(exitDone, "would preempt nothing")
	l.run("csi --rise cpu=400m").want(exitBlocked, "would deadlock", victim.Name)
	patch := `{"spec":{"template":{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"500m"}}}]}}}}`
	if _, err := l.Client.AppsV1().DaemonSets(l.Namespace).Patch(l.t.Context(), "plugin", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		l.t.Fatal(err)
	}
	l.Eventually("the deadlock shows", func() bool { return l.run("csi").code == exitBlocked })
	l.Consistently("the plugin stays unscheduled", time.Second, func() bool { return l.Pods("plugin")[0].Spec.NodeName == "" })
	l.run("csi").want(exitBlocked, l.Pods("plugin")[0].Name, driver, victim.Name, "cpu=300m")
	return victim
}

func (l liveNode) wantRepaired(victim corev1.Pod, evictions, deletes int) {
	l.t.Helper()
	if pod := l.GetPod(victim.Name); pod != nil && pod.UID == victim.UID || l.Pods("plugin")[0].Status.Phase != corev1.PodRunning {
		l.t.Errorf("the victim is %+v, and the plugin %+v", pod, l.Pods("plugin"))
	}
	if e, d := l.user.Count("create", "pods/eviction"), l.user.Count("delete", "pods"); e != evictions || d != deletes {
		l.t.Errorf("%d evictions and %d deletes, want %d and %d", e, d, evictions, deletes)
	}
}

func TestCSIFixEndsTheSchedulersDeadlockWithNoForcedDelete(t *testing.T) {
	l := newLiveNode(t, cp.NodeOptions{CPU: "2", KubeletVersion: cp.OldKubelet})
	victim := l.deadlock(func(string) { l.Deployment("older", 1, cp.RequestCPU("900m")) })

	l.run("csi --fix").want(exitDone, "evicting pod "+l.Namespace+"/older", "No deadlock")
	l.wantRepaired(victim, 1, 0)
}

func TestCSIDeadlockWithNoSafeVictimNeedsTheOptIn(t *testing.T) {
	l := newLiveNode(t, cp.NodeOptions{CPU: "2", KubeletVersion: cp.OldKubelet}, "drainkit-drain-delete")
	victim := l.deadlock(func(driver string) {
		l.Claim("more", driver)
		l.Deployment("older", 1, cp.Mount("more"), cp.RequestCPU("900m"))
	})

	l.run("drain --ignore-daemonsets --fail-fast").want(exitBlocked, "Blocker CSIDeadlock", victim.Name, "cpu 300m")
	l.run("csi --fix").want(exitBlocked, "no safe victims", "--force-delete-stopped")
	l.run("csi --fix --force-delete-stopped").want(exitDone, "force-deleting pod "+l.Namespace+"/"+victim.Name)
	l.wantRepaired(victim, 0, 1)
}

func TestDrainKeepsADeploymentsPluginUntilItsUsersHaveGone(t *testing.T) {
	l := newLiveNode(t, cp.NodeOptions{})
	// Without its plugin, db would never finish terminating.
	driver := l.Driver("disk", cp.DriverOptions{NeedsPlugin: true})
	l.Claim("data", driver)
	l.Deployment("plugin", 1, cp.PluginFor(driver))
	l.StatefulSet("db", 1, cp.Mount("data"), cp.Annotate(cp.StopDelay, "1s"))
	l.WaitReady("db", 1)

	l.run("drain").want(exitDone)
	if len(l.PodsOn(l.node))+len(l.node.Attachments()) > 0 {
		t.Errorf("pods %+v, attachments %+v", l.PodsOn(l.node), l.node.Attachments())
	}
}
