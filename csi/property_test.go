package csi_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/csi"
)

func sizeOf(list corev1.ResourceList) size {
	return size{int(list.Cpu().MilliValue()), int(list.Memory().Value()), int(list.Pods().Value())}
}

// checkSearch compares a remedy with a search of every subset.
func (w world) checkSearch(got csi.Remedy, allowed, going func(fact) bool) error {
	exists, best := w.best(allowed, going)
	ok, c := w.judge(slices.Concat(got.Evict, got.ForceDelete), allowed, going)
	if ok != exists || exists && c != best && best[0] == 0 || (got.Outcome == csi.Found) != exists || !exists && got.Outcome != csi.NoneExist {
		return fmt.Errorf("%s (valid %v, cost %v); the oracle has %v, cost %v", got, ok, c, exists, best)
	}
	if c[0] != len(got.ForceDelete) || sizeOf(got.Missing) != w.lacks(going) {
		return fmt.Errorf("%s; %d of those are terminating, and the plugin lacks %v", got, c[0], w.lacks(going))
	}
	return nil
}

// checkSpared checks the reason of each running pod that holds what is missing.
func (w world) checkSpared(got csi.Remedy, going func(fact) bool) error {
	useful := func(f fact) bool { return !f.finished && !f.terminating && f.size.overlaps(w.lacks(going)) }
	for _, f := range w.facts {
		var want, reason csi.Reason
		if useful(f) && got.Outcome != csi.Found {
			peers := w.where(func(o fact) bool { return useful(o) && w.safe(o) && w.spends(o) == w.spends(f) })
			if want = w.spare(f); want == "" && w.spends(f) >= 0 && len(peers) > w.room(f.budget) {
				want = csi.BudgetLimits
			}
		}
		if i := slices.IndexFunc(got.Spared, func(s csi.Spared) bool { return s.Pod == f.pod }); i >= 0 {
			reason = got.Spared[i].Reason
		}
		if reason != want && !f.terminating {
			return fmt.Errorf("%s; pod %s should be spared as %q", got, f.pod.Name, want)
		}
	}
	return nil
}

func lopsided[K comparable](t *testing.T, seen map[K]int, kinds ...K) {
	t.Helper()
	for _, kind := range kinds {
		if seen[kind] < 10 {
			t.Errorf("the generator is lopsided: %v has %d of %v", kind, seen[kind], seen)
		}
	}
}

func TestPropertySafeVictimsMatchExhaustiveSearch(t *testing.T) {
	seen := map[csi.Outcome]int{}
	for seed := range uint64(worlds) {
		w := newWorld(seed)
		got, want := w.state.SafeVictims(w.plugin), csi.Outcome("")
		seen[got.Outcome]++
		switch {
		case w.fits(func(fact) bool { return false }):
			want = csi.Fits
		case w.fits(w.frees):
			want = csi.Freeing
		case w.down:
			want = csi.NodeNotReady
		default:
			if err := cmp.Or(w.checkSearch(got, w.safe, w.frees), w.checkSpared(got, w.frees)); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		if want != "" && (got.Outcome != want || got.Evict != nil) {
			t.Fatalf("seed %d: %s, want %s", seed, got, want)
		}
	}
	lopsided(t, seen, csi.Found, csi.NoneExist, csi.Fits, csi.Freeing, csi.NodeNotReady)
}

func (w world) suspected() bool {
	return w.fits(w.mayFree) || !slices.ContainsFunc(w.facts, func(f fact) bool { return w.needs(f) && slices.Contains(w.victims(), f.pod) })
}

func TestPropertyDeadlocksNameTheirVictims(t *testing.T) {
	seen := map[bool]int{}
	for seed := range uint64(worlds) {
		w := newWorld(seed)
		got, want := w.state.Deadlocks(), w.victims()
		if len(got) != min(1, len(want)) {
			t.Fatalf("seed %d: found %v, want the victims %q", seed, got, names(want))
		}
		for _, d := range got {
			seen[d.Suspected]++
			if d.Plugin != w.plugin || !slices.Equal(d.Victims, want) || d.Suspected != w.suspected() || sizeOf(d.Missing) != w.lacks(w.frees) ||
				len(d.Drivers) != 1 || !w.guessed && d.Drivers[0] != disk {
				t.Fatalf("seed %d: found %v, want the victims %q, suspected %v, lacking %v", seed, d, names(want), w.suspected(), w.lacks(w.frees))
			}
		}
	}
	lopsided(t, seen, false, true)
}

func TestPropertyRepairForcesOnlyStoppedPodsAndOnlyAsALastResort(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(worlds) {
		w, force := newWorld(seed), seed%4 > 0
		got, want := w.state.Repair(csi.Deadlock{Plugin: w.plugin}, csi.RepairOptions{ForceDeleteStopped: force}), csi.Outcome("")
		stuck := func(f fact) bool { return w.needs(f) && slices.Contains(w.victims(), f.pod) }
		forceable := func(f fact) bool { return force && stuck(f) && f.stopped && !f.finalized }
		switch {
		case w.waits && w.fits(func(fact) bool { return false }):
			want = csi.Fits
		case w.waits && w.fits(w.frees):
			want = csi.Freeing
		case len(w.victims()) == 0:
			want = csi.Obsolete
		case w.suspected():
			want = csi.Unconfirmed
		case w.down:
			want = csi.NodeNotReady
		}
		if want != "" {
			if got.Outcome != want || got.Evict != nil || got.ForceDelete != nil {
				t.Fatalf("seed %d: %s, want %s", seed, got, want)
			}
			continue
		}
		allowed := func(f fact) bool { return w.safe(f) || forceable(f) }
		if enough, _ := w.best(w.safe, w.mayFree); enough {
			allowed = w.safe
		} else if enough, _ := w.best(forceable, w.mayFree); enough {
			allowed = forceable
		}
		if err := w.checkSearch(got, allowed, w.mayFree); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		seen[fmt.Sprint(got.Evict != nil, got.ForceDelete != nil)]++
		for _, f := range w.facts {
			reason := map[bool]csi.Reason{true: csi.HasFinalizers, false: csi.ForceNotAllowed}[f.finalized]
			if !f.stopped {
				reason = csi.ContainersNotStopped
			}
			if got.Outcome == csi.NoneExist && f.terminating && slices.Contains(got.Spared, csi.Spared{Pod: f.pod, Reason: reason}) != (stuck(f) && !forceable(f)) {
				t.Fatalf("seed %d: %s, which is wrong about pod %s", seed, got, f.pod.Name)
			}
		}
	}
	lopsided(t, seen, "false false", "true false", "false true", "true true")
}

// The caller evicts one pod of each plan and asks again, as after a crash.
func TestPropertyRepeatedRepairConvergesAndThenEvictsNothing(t *testing.T) {
	repaired := 0
	for seed := range uint64(worlds) {
		w := newWorld(seed)
		deadlocks := w.state.Deadlocks()
		if len(deadlocks) == 0 || !w.fits(func(f fact) bool { return w.frees(f) || w.safe(f) }) || w.lacks(w.frees) != w.lacks(w.mayFree) {
			continue
		}
		plan := w.state.Repair(deadlocks[0], csi.RepairOptions{})
		if plan.Outcome != csi.Found {
			continue
		}
		first := plan
		var evicted pods
		for ; plan.Outcome == csi.Found; plan = w.state.Repair(deadlocks[0], csi.RepairOptions{}) {
			victim := plan.Evict[int(seed)%len(plan.Evict)]
			evicted = append(evicted, victim)
			deleted(victim)
			f := w.facts[slices.IndexFunc(w.facts, func(f fact) bool { return f.pod == victim })]
			for _, b := range w.state.Budgets {
				if b != nil && b.Name == fmt.Sprint("b", w.spends(f)) {
					b.Status.DisruptionsAllowed--
				}
			}
		}
		if ok, _ := w.judge(evicted, w.safe, w.frees); !ok || plan.Outcome != csi.Freeing || w.state.Deadlocks() != nil || len(evicted) != len(first.Evict) {
			t.Fatalf("seed %d: planned %q, evicted %q, ended with: %s", seed, names(first.Evict), names(evicted), plan)
		}
		w.plugin.Spec.NodeName = "n1"
		if plan = w.state.Repair(deadlocks[0], csi.RepairOptions{}); plan.Outcome != csi.Fits {
			t.Fatalf("seed %d: with the plugin scheduled: %s", seed, plan)
		}
		repaired++
	}
	if repaired < worlds/20 {
		t.Errorf("only %d repairs", repaired)
	}
}

func TestPropertyForecastIsStuckExactlyWhenItsPreemptionDeadlocks(t *testing.T) {
	seen := map[bool]int{}
	for seed := range uint64(worlds) {
		w := newWorld(seed)
		if !w.nominated {
			continue
		}
		for i := range w.facts {
			w.facts[i].terminating, w.facts[i].pod.DeletionTimestamp = false, nil
		}
		// The plugin that runs is smaller, and a rise makes up the difference.
		running, rise := w.plugin.DeepCopy(), size{w.want[0] / 2, w.want[1] / 4}
		running.Spec.Containers[0].Resources.Requests = resources(size{w.want[0] - rise[0], w.want[1] - rise[1]}.String())
		f := w.state.Forecast(running, resources(rise.String()+" pods=1"))
		if want := w.preempts(); !slices.Equal(f.Preempted, want) || summary(f.Remedy) != summary(w.state.SafeVictims(w.plugin)) {
			t.Fatalf("seed %d: forecast %q preempted and the remedy %q, want %q", seed, names(f.Preempted), f.Remedy, names(want))
		}
		for _, victim := range f.Preempted {
			preempted(victim)
		}
		// A victim that was the other driver's plugin changes who can unmount.
		if deadlocks := w.state.Deadlocks(); (len(deadlocks) > 0) != (len(f.Stuck) > 0) && (!w.guessed || !w.facts[1].serves) {
			t.Fatalf("seed %d: forecast %q stuck, then found %v", seed, names(f.Stuck), deadlocks)
		}
		if want := w.where(func(o fact) bool { return w.mayNeed(o) && slices.Contains(f.Preempted, o.pod) }); !slices.Equal(f.Stuck, want) {
			t.Fatalf("seed %d: forecast %q stuck, want %q", seed, names(f.Stuck), names(want))
		}
		seen[len(f.Stuck) > 0]++
	}
	lopsided(t, seen, false, true)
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
		nodeless := w
		nodeless.state.Node = nil
		if got := decide(nodeless) + summary(w.state.Forecast(nil, nil).Remedy) + summary(w.state.SafeVictims(nil)) + summary(w.state.Repair(csi.Deadlock{}, csi.RepairOptions{})); strings.Contains(got, "default/") {
			t.Fatalf("seed %d: with no node or no plugin it names pods: %s", seed, got)
		}
		rand.New(rand.NewPCG(seed, 1)).Shuffle(len(w.state.Pods), reflect.Swapper(w.state.Pods))
		slices.Reverse(w.state.Budgets)
		if got := decide(w); got != want {
			t.Fatalf("seed %d: shuffled gives\n%s\nnot\n%s", seed, got, want)
		}
	}
}
