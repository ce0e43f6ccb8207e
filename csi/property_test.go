package csi_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/csi"
)

const worlds = 3000

// fact is what the generator knows of a pod, so the oracle need not read API objects.
type fact struct {
	pod         *corev1.Pod
	size        [3]int // millicores, bytes and pod slots
	harm        int    // twice the priority, plus one for a bare pod
	budget      int    // index into world.allowed, or -1
	safe, frees bool
}

type world struct {
	state   csi.NodeState
	plugin  *corev1.Pod
	facts   []fact
	allowed [2]int
	want    [3]int
	total   [3]int
}

// newWorld is a nearly full node with a nominated plugin and one stuck victim.
func newWorld(seed uint64) world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := world{allowed: [2]int{r.IntN(3), r.IntN(4)}, want: [3]int{100 * r.IntN(14), 100 * r.IntN(14), 1}}
	requests := func(size [3]int) string { return fmt.Sprintf("cpu=%dm memory=%d", size[0], size[1]) }
	for i := range 2 + r.IntN(10) {
		f := fact{size: [3]int{100 * r.IntN(7), 100 * r.IntN(7), 1}, harm: 2 * r.IntN(3), budget: r.IntN(3) - 1}
		f.pod = pod(fmt.Sprint("p", i), requests(f.size), priority(int32(f.harm/2)), app(fmt.Sprint("b", f.budget)), started(r.Int64N(4)))
		switch kind := r.IntN(16); {
		case i == 0:
			mounts(disk)(f.pod)
			preempted(f.pod)
			stopped(f.pod)
		case kind < 4:
			[]option{mounts(disk), claims("unread"), ownedBy("DaemonSet"), priority(1000)}[kind](f.pod)
		case kind < 6:
			[]option{deleted, phase(corev1.PodFailed)}[kind-4](f.pod)
			f.frees = true
		case kind < 8:
			bare(f.pod)
			f.safe, f.harm = true, f.harm+1
		default:
			f.safe = true
		}
		for d := range f.size {
			w.total[d] += f.size[d]
		}
		w.facts, w.state.Pods = append(w.facts, f), append(w.state.Pods, f.pod)
	}
	w.total = [3]int{w.total[0] + 100*r.IntN(3), w.total[1] + 100*r.IntN(3), w.total[2] + r.IntN(2)}
	w.plugin = pod("csi", requests(w.want), plugin(disk), nominated)
	w.state.Pods = append(w.state.Pods, w.plugin)
	w.state.Node = node(fmt.Sprintf("%s pods=%d", requests(w.total), w.total[2]))
	w.state.Budgets = budgets{budget("b0", int32(w.allowed[0])), budget("b1", int32(w.allowed[1]))}
	return w
}

// judge tells whether evicting the set is allowed and makes room. Its cost is
// the number of victims at each level of harm, the worst first.
func (w world) judge(set int) (ok bool, cost [6]int) {
	free, allowed := w.total, w.allowed
	for i, f := range w.facts {
		switch {
		case set&(1<<i) != 0:
			if !f.safe {
				return false, cost
			}
			if f.budget >= 0 {
				allowed[f.budget]--
			}
			cost[len(cost)-1-f.harm]++
		case !f.frees:
			for d := range free {
				free[d] -= f.size[d]
			}
		}
	}
	return min(allowed[0], allowed[1], free[0]-w.want[0], free[1]-w.want[1], free[2]-w.want[2]) >= 0, cost
}

// oracle tries every subset.
func (w world) oracle() (exists bool, best [6]int) {
	for set := range 1 << len(w.facts) {
		if ok, cost := w.judge(set); ok && (!exists || slices.Compare(cost[:], best[:]) < 0) {
			exists, best = true, cost
		}
	}
	return exists, best
}

func (w world) set(victims []*corev1.Pod) (set int) {
	for i, f := range w.facts {
		if slices.Contains(victims, f.pod) {
			set |= 1 << i
		}
	}
	return set
}

func TestPropertySafeVictimsMatchExhaustiveSearch(t *testing.T) {
	seen := map[csi.Outcome]int{}
	for seed := range uint64(worlds) {
		w := newWorld(seed)
		got := w.state.SafeVictims(w.plugin)
		seen[got.Outcome]++
		exists, best := w.oracle()
		ok, cost := w.judge(w.set(got.Evict))
		if ok != exists || exists && cost != best || (got.Outcome == csi.NoneExist) == exists || (got.Outcome == csi.Found) != (best != [6]int{}) {
			t.Fatalf("seed %d: %s (valid %v, cost %v); the oracle has %v, cost %v", seed, got, ok, cost, exists, best)
		}
	}
	t.Log(seen)
	if min(seen[csi.Found], seen[csi.NoneExist]) < worlds/5 || min(seen[csi.Fits], seen[csi.Freeing]) == 0 {
		t.Errorf("the generator is lopsided: %v", seen)
	}
}

// The caller evicts one pod of each plan and asks again, as after a crash.
func TestPropertyRepeatedRepairConvergesAndThenEvictsNothing(t *testing.T) {
	repaired := 0
	for seed := range uint64(worlds) {
		w := newWorld(seed)
		deadlocks := w.state.Deadlocks()
		if fits, _ := w.judge(0); fits != (len(deadlocks) == 0) {
			t.Fatalf("seed %d: fits=%v with deadlocks %v", seed, fits, deadlocks)
		} else if fits {
			continue
		}
		plan := w.state.Repair(deadlocks[0], csi.RepairOptions{})
		if exists, _ := w.oracle(); exists != (plan.Outcome == csi.Found) || plan.ForceDelete != nil {
			t.Fatalf("seed %d: %s, but the oracle says %v", seed, plan, exists)
		} else if !exists {
			continue
		}
		first := plan
		var evicted pods
		for ; plan.Outcome == csi.Found; plan = w.state.Repair(deadlocks[0], csi.RepairOptions{}) {
			victim := plan.Evict[int(seed)%len(plan.Evict)]
			evicted = append(evicted, victim)
			deleted(victim)
			for _, b := range w.state.Budgets {
				if b.Name == victim.Labels["app"] {
					b.Status.DisruptionsAllowed--
				}
			}
		}
		if ok, _ := w.judge(w.set(evicted)); !ok || plan.Outcome != csi.Freeing || w.state.Deadlocks() != nil || len(evicted) != len(first.Evict) {
			t.Fatalf("seed %d: planned %q, evicted %q, ended with: %s", seed, names(first.Evict), names(evicted), plan)
		}
		repaired++
	}
	if repaired < worlds/5 {
		t.Errorf("only %d repairs", repaired)
	}
}

func TestPropertyForecastIsStuckExactlyWhenItsPreemptionDeadlocks(t *testing.T) {
	stuck := 0
	for seed := range uint64(worlds) {
		w := newWorld(seed)
		w.facts[0].pod.DeletionTimestamp = nil
		f := w.state.Forecast(w.plugin, nil)
		for _, victim := range f.Preempted {
			preempted(victim)
		}
		if deadlocks := w.state.Deadlocks(); (len(deadlocks) > 0) != (len(f.Stuck) > 0) {
			t.Fatalf("seed %d: forecast %q stuck, then found %v", seed, names(f.Stuck), deadlocks)
		}
		stuck += min(1, len(f.Stuck))
	}
	if stuck < worlds/10 || stuck > worlds*9/10 {
		t.Errorf("the generator is lopsided: %d stuck", stuck)
	}
}

func TestPropertyDecisionsIgnoreOrderAndLeaveInputAlone(t *testing.T) {
	decide := func(w world) string {
		f := w.state.Forecast(w.plugin, resources("cpu=100m"))
		return fmt.Sprint(w.state.Deadlocks(), w.state.SafeVictims(w.plugin), names(f.Preempted), f.Remedy,
			w.state.Repair(csi.Deadlock{Plugin: w.plugin}, csi.RepairOptions{ForceDeleteStopped: true}))
	}
	for seed := range uint64(worlds / 10) {
		w := newWorld(seed)
		want := decide(w)
		if !reflect.DeepEqual(w, newWorld(seed)) {
			t.Fatalf("seed %d: the input was changed", seed)
		}
		rand.New(rand.NewPCG(seed, 1)).Shuffle(len(w.state.Pods), reflect.Swapper(w.state.Pods))
		slices.Reverse(w.state.Budgets)
		if got := decide(w); got != want {
			t.Fatalf("seed %d: shuffled gives\n%s\nnot\n%s", seed, got, want)
		}
	}
}
