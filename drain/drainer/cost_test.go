package drainer_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/internal/sim/fleets"
)

// blockedFor steps a drain of ten pods for ten minutes, as RequeueAfter asks.
func blockedFor(t testing.TB, deployments []fleets.Deployment, noRoom bool) (requests, patches int) {
	cluster := clusterOf(t, fleets.World{Nodes: 1, Deployments: deployments, NoRoom: noRoom})
	for end := cluster.Clock().Now().Add(10 * time.Minute); !cluster.Clock().Now().After(end); {
		d, err := drainer.New(drainer.Config{Client: drainer.NewClient(cluster), Clock: cluster.Clock()})
		if err != nil {
			t.Fatal(err)
		}
		plan, err := d.Step(t.Context(), "n0")
		if err != nil || plan.Final() || plan.RequeueAfter > 10*time.Second {
			t.Fatalf("%v; %s, again in %v", err, plan.Message(), plan.RequeueAfter)
		}
		cluster.Advance(plan.RequeueAfter)
	}
	return len(cluster.Actions()), calls(cluster.Clientset, "patch", "nodes")
}

var (
	oneBudget  = []fleets.Deployment{{On: make([]int, 10), Budget: "max 0"}}
	tenBudgets = slices.Repeat([]fleets.Deployment{{On: []int{0}, Budget: "min 1"}}, 10)
)

// cluster-api's controller makes 361 requests: a patch, and every 20 s two lists and an eviction for each pod.
func TestTenBlockedMinutesAreCheap(t *testing.T) {
	for _, deployments := range [][]fleets.Deployment{oneBudget, tenBudgets} {
		if requests, patches := blockedFor(t, deployments, false); requests >= 361 || patches > 3 {
			t.Errorf("%d budgets: %d requests, %d of them Node patches", len(deployments), requests, patches)
		}
	}
}

func BenchmarkTenBlockedMinutes(b *testing.B) {
	for i, deployments := range [][]fleets.Deployment{oneBudget, tenBudgets, {{On: make([]int, 11), Budget: "max 1"}}} {
		b.Run(fmt.Sprint([]string{"one-closed-budget", "ten-closed-budgets", "replacement-unschedulable"}[i]), func(b *testing.B) {
			for b.Loop() {
				requests, patches := blockedFor(b, deployments, i == 2)
				b.ReportMetric(float64(requests), "requests")
				b.ReportMetric(float64(patches), "patches")
			}
		})
	}
}
