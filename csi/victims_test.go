package csi_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
)

type budgets = []*policyv1.PodDisruptionBudget

func TestSafeVictims(t *testing.T) {
	only := func(options ...option) pods { return pods{pod("a", "cpu=2", options...)} }
	for name, tc := range map[string]struct {
		pods pods
		want string
	}{
		"room":            {pods{pod("a", "cpu=1")}, "Fits"},
		"replaces itself": {pods{pod("csi", "cpu=2", plugin(disk))}, "Fits"},
		"terminating":     {only(deleted), "Freeing"},
		"own driver":      {only(mounts(disk)), "NoneExist a:NeedsAbsentDriver"},
		"no plugin seen":  {only(mounts(share)), "NoneExist a:NeedsAbsentDriver"},
		"plugin unready":  {append(only(mounts(share)), pod("nas", "", plugin(share), unready)), "NoneExist a:NeedsAbsentDriver"},
		"plugin running":  {append(only(mounts(share)), pod("nas", "", plugin(share))), "Found a"},
		"unread":          {only(claims("c")), "NoneExist a:UnknownVolumes"},
		"equal priority":  {only(priority(1000)), "NoneExist a:PriorityTooHigh"},
		"provider":        {only(annotated(csi.ServesAnnotation, "Controller="+share)), "NoneExist a:IsProvider"},
		"daemon":          {only(ownedBy("DaemonSet")), "NoneExist a:ComesBack"},
		"mirror":          {only(annotated(corev1.MirrorPodAnnotationKey, "")), "NoneExist a:ComesBack"},
		"priority first":  {pods{pod("a", "cpu=1", priority(1)), pod("b", "cpu=500m"), pod("c", "cpu=500m")}, "Found b c"},
		"then fewest":     {pods{pod("a", "cpu=500m"), pod("b", "cpu=500m"), pod("c", "cpu=1")}, "Found c"},
		"bare pods last":  {pods{pod("a", "cpu=1", bare), pod("b", "cpu=1")}, "Found b"},
	} {
		if got := summary(state(tc.pods...).SafeVictims(pod("csi", "cpu=1", plugin(disk)))); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestSafeVictimsFollowTheEvictionAPI(t *testing.T) {
	type pdb = policyv1.PodDisruptionBudget
	spent := func(change func(*pdb)) budgets {
		b := budget("web", 0)
		change(b)
		return budgets{b}
	}
	const refused = "NoneExist a:BudgetForbids"
	ready := phase(corev1.PodRunning)
	for name, tc := range map[string]struct {
		pod     option
		budgets budgets
		want    string
	}{
		"allowed":         {ready, budgets{nil, budget("web", 1)}, "Found a"},
		"spent":           {ready, budgets{budget("web", 0)}, refused},
		"two budgets":     {ready, budgets{budget("web", 1), budget("web", 1)}, refused},
		"status lags":     {ready, spent(func(b *pdb) { b.Generation, b.Status.DisruptionsAllowed = 2, 1 }), refused},
		"empty selector":  {ready, spent(func(b *pdb) { b.Spec.Selector = &metav1.LabelSelector{} }), refused},
		"nil selector":    {ready, spent(func(b *pdb) { b.Spec.Selector = nil }), "Found a"},
		"other namespace": {ready, spent(func(b *pdb) { b.Namespace = "other" }), "Found a"},
		"pending":         {phase(corev1.PodPending), budgets{budget("web", 0)}, "Found a"},
		"unready":         {unready, budgets{budget("web", 0)}, refused},
		"rest is healthy": {unready, spent(func(b *pdb) { b.Status.CurrentHealthy, b.Status.DesiredHealthy = 1, 1 }), "Found a"},
		"always allow":    {unready, spent(func(b *pdb) { b.Spec.UnhealthyPodEvictionPolicy = ptr.To(policyv1.AlwaysAllow) }), "Found a"},
	} {
		s := state(pod("a", "cpu=2", app("web"), tc.pod))
		s.Budgets = tc.budgets
		if got := summary(s.SafeVictims(pod("csi", "cpu=1", plugin(disk)))); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}

	s := state(pod("a", "cpu=1", app("web")), pod("b", "cpu=1", app("web")))
	s.Budgets = budgets{budget("web", 1)}
	if got, want := summary(s.SafeVictims(pod("csi", "cpu=2", plugin(disk)))), "NoneExist a:BudgetLimits b:BudgetLimits"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestGuessedPluginDoesNotHoldUpAServedDriver(t *testing.T) {
	s := state(pod("a", "cpu=2", mounts(share), deleted), pod("nas", "", plugin(share)))
	if got := s.SafeVictims(pod("csi", "cpu=1", plugin("nick"))); got.Outcome != csi.Freeing {
		t.Errorf("got %s", got)
	}
}

// tradeOff is a full node of 250 pods under one budget. Each frees 1000 units,
// split differently between CPU and memory, which defeats bounds on either alone.
func tradeOff(allowed int32) csi.NodeState {
	s := csi.NodeState{Budgets: budgets{budget("web", allowed)}}
	cpu := 0
	for i := range 250 {
		s.Pods = append(s.Pods, pod(fmt.Sprint("p", i), fmt.Sprintf("cpu=%dm memory=%d", 4*i, 1000-4*i), app("web")))
		cpu += 4 * i
	}
	s.Node = node(fmt.Sprintf("cpu=%dm memory=%d", cpu, 250*1000-cpu))
	return s
}

func TestSearchCutShortNeverClaimsThatNoneExist(t *testing.T) {
	incoming := pod("csi", "cpu=5100m memory=5100", plugin(disk))
	if got := tradeOff(10).SafeVictims(incoming); got.Outcome != csi.Undecided || len(got.Evict) != 0 {
		t.Errorf("got %s", got)
	}
	if got := tradeOff(250).SafeVictims(incoming); got.Outcome != csi.Found || len(got.Evict) != 11 {
		t.Errorf("got %d victims, want 11: %s", len(got.Evict), got)
	}
}

func BenchmarkSafeVictims(b *testing.B) {
	for name, requests := range map[string]string{"one resource": "cpu=5100m", "search bound": "cpu=5100m memory=5100"} {
		s, incoming := tradeOff(10), pod("csi", requests, plugin(disk))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s.SafeVictims(incoming)
			}
		})
	}
}

func TestForecast(t *testing.T) {
	db := func(options ...option) *corev1.Pod { return pod("db", "cpu=900m", append(options, mounts(disk))...) }
	web := func(options ...option) *corev1.Pod { return pod("web", "cpu=900m", options...) }
	for name, tc := range map[string]struct {
		pods                     pods
		rise                     string
		preempted, stuck, remedy string
	}{
		"fits":                 {pods{db(), web()}, "cpu=100m", "", "", "Fits"},
		"user is younger":      {pods{db(started(2)), web(started(1))}, "cpu=101m", "db", "db", "Found web"},
		"user is older":        {pods{db(started(1)), web(started(2))}, "cpu=400m", "web", "", "Found web"},
		"a tie is the worst":   {pods{db(started(1)), web(started(1))}, "cpu=400m", "db", "db", "Found web"},
		"user not started":     {pods{db(), web(started(1))}, "cpu=400m", "db", "db", "Found web"},
		"user matters more":    {pods{db(priority(1), started(2)), web(started(1))}, "cpu=400m", "web", "", "Found web"},
		"budget guards a user": {pods{db(app("guarded"), started(2)), web(started(1))}, "cpu=400m", "web", "", "Found web"},
		"both must go":         {pods{db(), web()}, "cpu=1500m", "db web", "db", "NoneExist db:NeedsAbsentDriver"},
		"never fits":           {pods{db(), web()}, "cpu=2", "", "", "NoneExist db:NeedsAbsentDriver"},
		"room is coming":       {pods{db(), web(deleted)}, "cpu=400m", "", "", "Freeing"},
	} {
		running := pod("csi", "cpu=100m", plugin(disk))
		s := state(append(tc.pods, running)...)
		s.Budgets = budgets{budget("guarded", 0)}
		f := s.Forecast(running, resources(tc.rise))
		if names(f.Preempted) != tc.preempted || names(f.Stuck) != tc.stuck || summary(f.Remedy) != tc.remedy {
			t.Errorf("%s: preempted %q, stuck %q, remedy %q", name, names(f.Preempted), names(f.Stuck), summary(f.Remedy))
		}
	}

	polite := pod("csi", "cpu=1", plugin(disk), func(p *corev1.Pod) { p.Spec.PreemptionPolicy = ptr.To(corev1.PreemptNever) })
	if f := state(db(), web()).Forecast(polite, nil); f.Preempted != nil || f.Stuck != nil {
		t.Errorf("a pod that never preempts: %+v", f)
	}
}

func TestHugeRiseNeverFits(t *testing.T) {
	running := pod("csi", "cpu=100m", plugin(disk))
	for _, rise := range []string{"cpu=1e30", "cpu=9223372036854775807m", "memory=1e30"} {
		if got := state(running).Forecast(running, resources(rise)).Remedy.Outcome; got != csi.NoneExist {
			t.Errorf("%s: %s", rise, got)
		}
	}
}
