package drain_test

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

var smallPods = flag.Int("pods", 2, "the most pods in a world that is explored in full; 4 takes minutes")

// smallKinds are the pods from which small worlds are made. Those of one kind
// belong to one workload.
var smallKinds = []worlds.Workload{
	{},
	{Tolerates: true},
	{Kind: worlds.StatefulSet, Volume: true},
	{Kind: worlds.DaemonSet, Failed: true},
	{Finalizer: -1},
}

// family returns every world of one to n pods of the small kinds, with each
// budget on the first workload and each ordering. A DaemonSet has one pod and
// puts the node under disk pressure. Where there is a volume and room for one
// more pod, the world comes with and without a plugin run by a Deployment.
func family(n int) []worlds.World {
	var all []worlds.World
	var choose func(kind, pods int, w worlds.World)
	choose = func(kind, pods int, w worlds.World) {
		if kind == len(smallKinds) {
			all = append(all, variants(w, pods < n)...)
			return
		}
		choose(kind+1, pods, w)
		workload := smallKinds[kind]
		for count := 1; pods+count <= n && (count == 1 || workload.Kind != worlds.DaemonSet); count++ {
			next := w
			workload.More = count - 1
			next.Workloads = append(w.Workloads[:len(w.Workloads):len(w.Workloads)], workload)
			next.Pressure = w.Pressure || workload.Kind == worlds.DaemonSet
			choose(kind+1, pods+count, next)
		}
	}
	choose(0, 0, worlds.World{Policy: worlds.Policy{PerReplica: 2, Spare: 1}})
	return all
}

func variants(w worlds.World, roomForPlugin bool) []worlds.World {
	if len(w.Workloads) == 0 {
		return nil
	}
	list := []worlds.World{w}
	vary := func(change func(*worlds.World)) {
		for _, v := range list {
			change(&v)
			list = append(list, v)
		}
	}
	for _, limit := range []string{"max 1", "min 1"} {
		v := w
		v.Budgets = []worlds.Budget{{Limit: limit}}
		list = append(list, v)
	}
	if len(w.Workloads) > 1 {
		vary(func(v *worlds.World) {
			v.Workloads = append([]worlds.Workload{}, v.Workloads...)
			for i := range v.Workloads {
				v.Workloads[i].Rule.Order = i
			}
		})
	}
	for _, workload := range w.Workloads {
		if workload.Volume && roomForPlugin {
			vary(func(v *worlds.World) { v.Storage.Plugin = worlds.PluginDeployment })
		}
	}
	return list
}

var smallWorlds = sync.OnceValue(func() (total exploration) {
	queue := make(chan worlds.World)
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for w := range queue {
				e := explore(w, w.DrainPolicy())
				mu.Lock()
				total.add(w, e)
				mu.Unlock()
			}
		})
	}
	for _, w := range family(*smallPods) {
		queue <- w
	}
	close(queue)
	wg.Wait()
	return total
})

func (e *exploration) add(w worlds.World, o exploration) {
	e.worlds++
	e.states += o.states
	e.transitions += o.transitions
	e.drained += o.drained
	e.resting += o.resting
	for _, lists := range [][2]*[]string{{&e.loops, &o.loops}, {&e.silent, &o.silent}, {&e.needless, &o.needless}} {
		if found := *lists[1]; len(found) > 0 {
			*lists[0] = append(*lists[0], fmt.Sprintf("%+v\n%s", w, found[0]))
		}
	}
}

func none(t *testing.T, what string, found []string) {
	t.Helper()
	if len(found) > 0 {
		t.Errorf("%d small worlds have %s. The first:\n%s", len(found), what, found[0])
	}
}

func TestG1EverySmallWorld(t *testing.T) {
	e := smallWorlds()
	t.Logf("%d worlds of up to %d pods: %d states, %d transitions, %d Drained ends, %d blocked ends",
		e.worlds, *smallPods, e.states, e.transitions, e.drained, e.resting)
	if e.drained == 0 || e.resting == 0 {
		t.Error("the family should hold both drains that finish and drains that block")
	}
	none(t, "a cycle with an eviction", e.loops)
}

func TestG2EverySmallWorld(t *testing.T) {
	none(t, "a fair end that is neither Drained nor Blocked", smallWorlds().silent)
}

func TestG3EverySmallWorld(t *testing.T) {
	none(t, "a fair end that nothing in the cluster explains", smallWorlds().needless)
}

func TestExplorationCatchesBrokenPolicies(t *testing.T) {
	daemonSet := worlds.World{Pressure: true, Workloads: smallKinds[3:4], Host: worlds.Host{Amnesia: true}}
	if e := explore(daemonSet, drain.Policy{}); len(e.loops) > 0 {
		t.Errorf("the zero Policy loops with no Progress:\n%s", e.loops[0])
	}
	// The pod that ends the drain must outlast the DaemonSet's.
	daemonSet.Workloads = []worlds.Workload{smallKinds[3], smallKinds[4]}
	evictsFailed := drain.Policy{Waive: drain.Waivers{DaemonSetGuard: true}}.With(drain.EvictFinishedPods())
	if e := explore(daemonSet, evictsFailed); len(e.loops) == 0 || !strings.Contains(e.loops[0], "drain step") {
		t.Errorf("no cycle found for a policy that evicts Failed DaemonSet pods: %+v", e)
	}

	if e := explore(worlds.World{Workloads: smallKinds[:1], Budgets: []worlds.Budget{{Limit: "max 2"}}, NoRoom: true},
		drain.Policy{}.With(drain.Match(drain.Selector{}, drain.Verdict{Decision: drain.WaitCompleted}))); len(e.needless) == 0 {
		t.Error("no needless end found for a policy that awaits a pod that never completes")
	}
	stuck := worlds.World{Workloads: []worlds.Workload{{More: 1, ReplacementsUnready: true}}, Budgets: []worlds.Budget{{}}}
	if e := explore(stuck, drain.Policy{StallAfter: drain.Never}); len(e.silent) == 0 {
		t.Error("no silent end found for a policy that waits for ever")
	}
}
