package drainer_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/fake"
	clocktesting "k8s.io/utils/clock/testing"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/internal/nodeinfo"
)

func noon() *clocktesting.FakeClock {
	return clocktesting.NewFakeClock(time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC))
}

func wantNoWrite(t *testing.T, cluster *fake.Clientset) {
	t.Helper()
	for _, a := range cluster.Actions() {
		if verb := a.GetVerb(); verb != "get" && verb != "list" {
			t.Errorf("%s %s", verb, a.GetResource().Resource)
		}
	}
}

func byApp(verdicts map[string]drain.Verdict) drain.Policy {
	return drain.Policy{}.With(drain.PodFilterFunc(func(pod *corev1.Pod, _ drain.Context) drain.Verdict { return verdicts[pod.Labels["app"]] }))
}

func TestAHostLearnsWhatWasSentAndWhatHasGone(t *testing.T) {
	cluster, denied := newCluster(managedPod("web-1"), managedPod("db-1")), errors.New("denied")
	onEviction(cluster, func(e *policyv1.Eviction) error { return map[string]error{"db-1": denied}[e.Name] })
	var log eventLog
	config := drainer.Config{Departures: &drainer.Departures{}, Clock: noon()}

	plan, err := log.step(t, cluster, config)
	if err != nil || len(plan.Sent) != 2 || !errors.Is(plan.Sent[0].Err, denied) || plan.Sent[1].Err != nil || plan.Sent[1].Action.Pod.Name != "web-1" {
		t.Fatalf("%v; sent %+v", err, plan.Sent)
	}
	if started := log.of(drainer.EvictionStarted); len(started) != 1 || appOf(started[0]) != "web" || log.of(drainer.PodGone) != nil {
		t.Errorf("events: %+v", log.events)
	}
	successor := managedPod("web-1")
	successor.UID, successor.Spec.NodeName = "another", "other"
	if err := cluster.Tracker().Update(podsResource, successor, shop); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if plan, err = log.step(t, cluster, config); err != nil || plan.Sent != nil {
			t.Errorf("%v; sent %+v", err, plan.Sent)
		}
	}
	if gone := log.of(drainer.PodGone); len(gone) != 1 || appOf(gone[0]) != "web" {
		t.Errorf("gone: %+v", gone)
	}
}

func TestAFilterBlocksWithItsOwnReason(t *testing.T) {
	var log eventLog
	plan, err := log.step(t, newCluster(managedPod("db-1")), drainer.Config{Policy: byApp(map[string]drain.Verdict{
		"db": {Decision: drain.Refuse, Blocker: "BackupRunning", Remedy: "Let the backup finish."},
	})})
	if err != nil || len(plan.Blockers) != 1 || plan.Blockers[0].Reason != "BackupRunning" || plan.Blockers[0].Remedy != "Let the backup finish." {
		t.Errorf("%v; %s", err, plan.Message())
	}
}

func TestNoSpareLeavesANewcomer(t *testing.T) {
	for spare, want := range map[int]string{0: "web new", drain.None: "web"} {
		var log eventLog
		cluster, config := newCluster(managedPod("web-1")), drainer.Config{Policy: drain.Policy{Allowance: drain.Allowance{Spare: spare}}}
		_, first := log.step(t, cluster, config)
		added := cluster.Tracker().Add(managedPod("new-1"))
		if _, err := log.step(t, cluster, config); errors.Join(first, added, err) != nil || log.removed() != want {
			t.Errorf("spare %d: %v; evicted %q", spare, errors.Join(first, added, err), log.removed())
		}
	}
}

func TestConditionsFollowTheDrain(t *testing.T) {
	cluster := newCluster(managedPod("web-1"))
	d := new(eventLog).newDrainer(t, drainer.Config{Client: drainer.NewClient(cluster), NodeConditions: true})
	want := func(err error, want string) {
		t.Helper()
		node := getWorker(t, cluster)
		going, done := nodeinfo.Condition(node, "DrainInProgress"), nodeinfo.Condition(node, "Drained")
		if got := fmt.Sprintf("%s %s %s", going.Status, done.Status, done.Reason); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	_, err := d.Step(t.Context(), worker)
	want(err, "True False Progressing")
	_, err = d.Step(t.Context(), worker)
	want(err, "False True Drained")
	patches := calls(cluster, "patch", "nodes")
	if _, err = d.Step(t.Context(), worker); err != nil || calls(cluster, "patch", "nodes") != patches {
		t.Errorf("%v; unchanged conditions were written again", err)
	}
	_, err = d.Abort(t.Context(), worker)
	want(err, "False False Aborted")
}

// attached is a cluster in which the pod's claim is attached to worker.
func attached(pod *corev1.Pod) *fake.Clientset {
	node := workerNode()
	node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/disk^1"}}
	objects := []runtime.Object{node, managedPod("late-1"),
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}},
		&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk", VolumeHandle: "1"}}}}}
	if pod != nil {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		objects = append(objects, pod)
	}
	return fake.NewClientset(objects...)
}

func TestAwaitVolumesTouchesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		pod             *corev1.Pod
		waited, timeout time.Duration
		want            drain.Outcome
	}{
		"detaching":                   {nil, time.Second, 0, drain.Progressing},
		"stalled":                     {nil, 3 * time.Minute, 0, drain.Blocked},
		"given up":                    {nil, 6 * time.Minute, 0, drain.Drained},
		"given up at once":            {nil, 0, drain.Immediately, drain.Drained},
		"never given up":              {nil, 3 * time.Hour, drain.Never, drain.Blocked},
		"of a pod that stays":         {managedPod("agent-1"), 0, 0, drain.Drained},
		"of a pod that did not leave": {managedPod("db-1"), 6 * time.Minute, 0, drain.Blocked},
	} {
		cluster, clock, policy := attached(c.pod), noon(), byApp(map[string]drain.Verdict{"agent": {Decision: drain.Skip}})
		policy.Volumes.DetachTimeout = c.timeout
		d := new(eventLog).newDrainer(t, drainer.Config{Client: drainer.NewClient(cluster), Clock: clock, Policy: policy})
		if plan, err := d.AwaitVolumes(t.Context(), worker, clock.Now().Add(-c.waited)); err != nil || plan.Outcome != c.want {
			t.Errorf("%s: %v; %s", name, err, plan.Message())
		}
		wantNoWrite(t, cluster)
	}
}

func TestAShadowNamesDifferencesAndStalls(t *testing.T) {
	closed := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "db"},
		Spec:   policyv1.PodDisruptionBudgetSpec{MaxUnavailable: ptr.To(intstr.FromInt32(0)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
		Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, CurrentHealthy: 1, DesiredHealthy: 1}}
	cluster, clock := newCluster(closed, managedPod("db-1"), managedPod("agent-1"), managedPod("last-1"), managedPod("web-1"), managedPod("web-2"), managedPod("job-1")), noon()
	shadow := new(eventLog).newDrainer(t, drainer.Config{Client: drainer.NewClient(cluster), Clock: clock, Policy: byApp(map[string]drain.Verdict{
		"agent": {Decision: drain.Skip}, "last": {Decision: drain.Evict, Order: 1}, "job": {Decision: drain.WaitCompleted},
	})}).Shadow(worker)
	// after lets the host remove pods and time pass, and then looks.
	after := func(d time.Duration, removed ...string) (drain.Plan, string) {
		t.Helper()
		for _, name := range removed {
			if err := cluster.Tracker().Delete(podsResource, shop, name); err != nil {
				t.Fatal(err)
			}
		}
		clock.Step(d)
		plan, differences, err := shadow.Observe(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var got string
		for _, d := range differences {
			got += fmt.Sprintf("%s %s;", d.Kind, d.Pod.Name)
		}
		return plan, got
	}
	has := func(plan drain.Plan, reason drain.Reason) bool {
		return slices.ContainsFunc(plan.Blockers, func(b drain.Blocker) bool { return b.Reason == reason })
	}

	if plan, got := after(0); got != "" || !has(plan, drain.ReasonBudgetNeverAllows) || has(plan, drain.ReasonNotCompleted) {
		t.Errorf("%s %s", got, plan.Message())
	}
	if _, got := after(time.Second, "agent-1", "last-1", "web-1"); got != "WouldKeep agent-1;WouldWait last-1;" {
		t.Error(got)
	}
	for _, want := range []string{"WouldRemove web-2;", ""} {
		if _, got := after(time.Minute); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	after(time.Second, "web-2")
	if plan, got := after(3 * time.Minute); got != "" || plan.Outcome != drain.Blocked || !has(plan, drain.ReasonNotCompleted) {
		t.Errorf("%s %s", got, plan.Message())
	}
	wantNoWrite(t, cluster)
}

func TestEveryEventOfAShadowIsADryRun(t *testing.T) {
	cluster, kinds := newCluster(managedPod("web-1")), map[drainer.EventKind]bool{}
	failWhile(cluster, "list", "poddisruptionbudgets", func() error { return errors.New("no route") })
	d, err := drainer.New(drainer.Config{Client: drainer.NewClient(cluster), OnEvent: func(e drainer.Event) { kinds[e.Kind] = e.DryRun }})
	if err == nil {
		_, _, err = d.Shadow(worker).Observe(t.Context())
	}
	if err != nil || !maps.Equal(kinds, map[drainer.EventKind]bool{drainer.ReadSkipped: true, drainer.Planned: true}) {
		t.Errorf("%v; %v", err, kinds)
	}
}
