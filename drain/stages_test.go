package drain

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

var midday = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

func readyPod(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, Labels: map[string]string{"app": name},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, Controller: ptr.To(true)}}}}
	pod.Spec.NodeName, pod.Status.Phase = "n1", corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	return pod
}

func closedBudget(app string) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{MaxUnavailable: ptr.To(intstr.FromInt32(1)),
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
}

// sceneOf adds the node n1, unless the objects have it.
func sceneOf(t *testing.T, policy Policy, objects ...runtime.Object) *scene {
	t.Helper()
	s, err := newScene(policy, NewSnapshot(append(objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}})...), "n1", midday)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// waitsFor makes dependencies from pairs such as "a>b", in which a waits for b.
func waitsFor(pairs ...string) []DependencySource {
	return []DependencySource{DependencySourceFunc(func([]*corev1.Pod, Context) (all []Dependency) {
		for _, pair := range pairs {
			pod, after, _ := strings.Cut(pair, ">")
			all = append(all, Dependency{Pod: Ref{Namespace: "ns", Name: pod}, After: Ref{Namespace: "ns", Name: after}})
		}
		return all
	})}
}

func byName(verdicts map[string]Verdict) []PodFilter {
	return []PodFilter{PodFilterFunc(func(pod *corev1.Pod, _ Context) Verdict { return verdicts[pod.Name] })}
}

func upToTrack(t *testing.T, s *scene, progress Progress) (*verdicts, *graph, *volumes) {
	t.Helper()
	v := classify(s, progress)
	g, err := order(s, v)
	if err != nil {
		t.Fatal(err)
	}
	return v, g, track(s, v, g)
}

func TestClassifySortsPodsAndLeavesItsInput(t *testing.T) {
	policy := Policy{Allowance: Allowance{Spare: 1}, Filters: byName(map[string]Verdict{"kept": {Decision: Skip}, "refused": {Decision: Refuse}})}
	first := Progress{classify(sceneOf(t, policy, readyPod("old")), Progress{}).progress}
	v := classify(sceneOf(t, policy, readyPod("kept"), readyPod("new1"), readyPod("new2"), readyPod("old"), readyPod("refused")), first)

	var got []string
	for _, pod := range v.pods {
		got = append(got, fmt.Sprint(pod.ref.Name, ":", pod.stays, ":", pod.barred == waitRefusal))
	}
	if want := []string{"kept:Skipped:false", "new1::false", "new2:Left:false", "old::false", "refused::true"}; !slices.Equal(got, want) || len(v.leaving) != 3 {
		t.Errorf("got %v with %d leaving, want %v", got, len(v.leaving), want)
	}
	if len(first.s.Pods) != 1 || len(first.s.Workloads) != 1 || len(v.progress.Pods) != 2 {
		t.Errorf("%d pods were admitted before and %d after, want 1 and 2", len(first.s.Pods), len(v.progress.Pods))
	}
}

func TestTermsGiveUpOnlyASilentNode(t *testing.T) {
	for status, acts := range map[corev1.ConditionStatus]bool{corev1.ConditionTrue: true, corev1.ConditionFalse: true, corev1.ConditionUnknown: false} {
		s := sceneOf(t, Policy{}, readyPod("p"))
		s.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(midday.Add(-time.Hour))}}
		if terms := classify(s, Progress{}).terms; terms.kubeletActs != acts || terms.awaitsDetach != acts {
			t.Errorf("Ready=%s gives %+v", status, terms)
		}
	}
}

func TestOrderRaisesWaitersAndFindsCycles(t *testing.T) {
	policy := Policy{Dependencies: waitsFor("a>b", "b>c", "x>y", "y>z", "z>x", "tail>x"), Filters: byName(map[string]Verdict{"c": {Decision: Evict, Order: 7}})}
	var pods []runtime.Object
	for _, name := range []string{"a", "b", "c", "tail", "x", "y", "z"} {
		pods = append(pods, readyPod(name))
	}
	v, g, _ := upToTrack(t, sceneOf(t, policy, pods...), Progress{})
	var got []string
	for _, pod := range v.pods {
		got = append(got, fmt.Sprint(pod.ref.Name, ":", g.of(pod).order, ":", len(ptr.Deref(g.of(pod).cycle, nil))))
	}
	if want := []string{"a:7:0", "b:7:0", "c:7:0", "tail:0:0", "x:0:3", "y:0:3", "z:0:3"}; !slices.Equal(got, want) || len(g.warnings) != 2 {
		t.Errorf("got %v and %d warnings, want %v and 2", got, len(g.warnings), want)
	}
}

func TestTrackTimesADetachAndAStall(t *testing.T) {
	s := sceneOf(t, Policy{Filters: byName(map[string]Verdict{"p": {Decision: Skip}})}, readyPod("p"))
	s.node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/disk^1"}}
	v, _, first := upToTrack(t, s, Progress{})
	if len(first.pending) != 1 || first.stalled || len(first.progress.Detaching) != 1 || len(v.progress.Detaching) != 0 {
		t.Fatalf("at first: %+v", first)
	}
	s.now = midday.Add(5 * time.Minute)
	if _, _, later := upToTrack(t, s, Progress{first.progress}); len(later.pending) != 0 || !later.listed[0].Left || !later.stalled {
		t.Errorf("after the timeout: %+v", later)
	}
}

func TestScheduleGivesEachPodAnActionOrAWait(t *testing.T) {
	policy := Policy{Filters: byName(map[string]Verdict{"job": {Decision: WaitCompleted}, "late": {Decision: Evict, Order: 1}})}
	s := sceneOf(t, policy, readyPod("free"), readyPod("held"), readyPod("job"), readyPod("late"), closedBudget("held"), closedBudget("late"))
	v, g, volumes := upToTrack(t, s, Progress{})
	a := schedule(s, v, g, volumes)

	wantActions := []Action{{Kind: ActionEvict, Pod: v.pods[0].ref}, {Kind: ActionEvict, Pod: v.pods[1].ref, Budget: "held", Probe: true}}
	if !slices.Equal(a.actions, wantActions) {
		t.Errorf("actions: %+v", a.actions)
	}
	got := map[string][2]int{}
	for _, w := range a.waits {
		got[w.pod.ref.Name] = [2]int{int(w.kind), int(w.stake)}
	}
	want := map[string][2]int{"held": {int(waitBudget), int(holds)}, "job": {int(waitCompletion), int(holds)}, "late": {int(waitBudget), int(looms)}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("waits: got %v, want %v", got, want)
	}
}

func TestDiagnoseFollowsLinksAndSharesThem(t *testing.T) {
	one, two, pending := readyPod("web"), readyPod("web"), readyPod("web")
	two.Name, pending.Name, pending.Spec.NodeName, pending.Status.Phase = "web-2", "web-3", "", corev1.PodPending
	pending.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no room"}}
	budget := closedBudget("web")
	s := sceneOf(t, Policy{}, one, two, pending, budget)
	v, a := classify(s, Progress{}), &agenda{}
	for _, pod := range v.pods {
		a.await(pod, holds, subject{kind: waitBudget, budget: budget})
	}
	findings := diagnose(s, v, a)
	f := findings[0]
	if f.Reason != ReasonUnschedulable || f.Chain[0].Object != RefTo(budget) || f.Chain[1].Object != RefTo(pending) || !f.evident.Equal(midday) {
		t.Errorf("got %+v", *f.link)
	}
	if findings[1].link != f.link {
		t.Error("one cause was diagnosed twice")
	}
}

func TestConcludeWeighsFindings(t *testing.T) {
	for name, c := range map[string]struct {
		stake    stake
		evident  time.Time
		stalled  bool
		outcome  Outcome
		blockers int
	}{
		"may pass":         {stake: holds, outcome: Progressing},
		"evident":          {stake: holds, evident: midday, outcome: Blocked, blockers: 1},
		"not yet evident":  {stake: holds, evident: midday.Add(time.Millisecond), outcome: Progressing},
		"stalled":          {stake: holds, stalled: true, outcome: Blocked, blockers: 1},
		"idle and stalled": {stake: idles, stalled: true, outcome: Blocked, blockers: 1},
		"looms, stalled":   {stake: looms, stalled: true, outcome: Blocked},
		"looms, evident":   {stake: looms, evident: midday, outcome: Blocked, blockers: 1},
	} {
		s := sceneOf(t, Policy{}, readyPod("p"))
		v, g, volumes := upToTrack(t, s, Progress{})
		a := &agenda{standings: make([]standing, 1), stalled: c.stalled, progress: volumes.progress, alarm: s.newAlarm()}
		l := &link{evident: c.evident, Blocker: Blocker{Chain: []Cause{{Detail: "cause"}}}}
		plan := conclude(s, v, g, volumes, a, []finding{{&wait{pod: v.pods[0], stake: c.stake}, l}})
		if plan.Outcome != c.outcome || len(plan.Blockers) != c.blockers {
			t.Errorf("%s: %s with %d blockers", name, plan.Outcome, len(plan.Blockers))
		}
		if c.evident.After(midday) && plan.RequeueAfter != time.Millisecond {
			t.Errorf("%s: the next plan is in %v", name, plan.RequeueAfter)
		}
	}
}
