package drainer

import (
	"context"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/pdb"
)

const (
	// yieldFor is how long room is kept for an earlier node. It bounds every
	// wait of one drain for another, so they cannot deadlock on a lane.
	yieldFor = 500 * time.Millisecond
	// flowingFor is how long after an eviction a closed budget is taken to be refilling, and is not probed.
	flowingFor = 20 * time.Second
)

// sharedLanes lets the drains of a pool use each budget in turn.
type sharedLanes struct {
	mu    sync.Mutex
	lanes map[types.NamespacedName]*lane
	// wanted holds, by a node's rank, how many of its pods wait only for each budget.
	wanted map[int]map[types.NamespacedName]int
}

type lane struct {
	// turn is held for the length of one eviction, and guards the rest.
	turn chan struct{}
	// used counts the evictions accepted since the budget was last seen to change, at version.
	version string
	used    int
	// last is the latest of them, and yielding when room was first kept unused since.
	last     charge
	yielding time.Time
}

func newSharedLanes() *sharedLanes {
	return &sharedLanes{lanes: map[types.NamespacedName]*lane{}, wanted: map[int]map[types.NamespacedName]int{}}
}

// want records what a node's latest plan asks of each budget.
func (l *sharedLanes) want(rank int, plan *drain.Plan) {
	wanted := map[types.NamespacedName]int{}
	if plan != nil {
		gate := int32(drain.OrderLast)
		for _, pod := range plan.Pods {
			if !pod.State.Stays() {
				gate = min(gate, pod.Order)
			}
		}
		for _, pod := range plan.Pods {
			if pod.Budget != "" && pod.State == drain.StateWaiting && pod.Order == gate && len(pod.WaitsFor) == 0 {
				wanted[types.NamespacedName{Namespace: pod.Pod.Namespace, Name: pod.Budget}]++
			}
		}
		for _, action := range plan.Actions {
			if action.Budget != "" && !action.Probe {
				wanted[budgetOf(action)]++
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wanted[rank] = wanted
}

func budgetOf(action drain.Action) types.NamespacedName {
	return types.NamespacedName{Namespace: action.Pod.Namespace, Name: action.Budget}
}

func (l *sharedLanes) of(budget types.NamespacedName) *lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lanes[budget] == nil {
		l.lanes[budget] = &lane{turn: make(chan struct{}, 1)}
	}
	return l.lanes[budget]
}

// ahead counts the pods of earlier nodes that want a budget.
func (l *sharedLanes) ahead(budget types.NamespacedName, rank int) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for other, wanted := range l.wanted {
		if other < rank {
			n += wanted[budget]
		}
	}
	return n
}

func (l *sharedLanes) served(budget types.NamespacedName, rank int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wanted[rank][budget] > 0 {
		l.wanted[rank][budget]--
	}
}

// inLane sends an action, unless the pool's lane for its budget withholds it for now.
func (s *session) inLane(ctx context.Context, action drain.Action, stop time.Time) charge {
	if s.pool == nil || action.Budget == "" {
		return s.dispatch(ctx, action)
	}
	name, clock := budgetOf(action), s.config.Clock
	lane := s.pool.lanes.of(name)
	// An eviction that hangs must not close the lane for the others.
	patience := clock.NewTimer(actFor)
	defer patience.Stop()
	select {
	case lane.turn <- struct{}{}:
		defer func() { <-lane.turn }()
	case <-patience.C():
		return s.dispatch(ctx, action)
	case <-ctx.Done():
		return charge{}
	}
	s.awaitRecount(lane.last)
	if !clock.Now().Before(stop) || !lane.admits(action, s.watches.budget(name), s.pool.lanes.ahead(name, s.rank), clock.Now()) {
		return charge{}
	}
	sent := s.dispatch(ctx, action)
	if !sent.at.IsZero() {
		lane.used, lane.last, lane.yielding = lane.used+1, sent, time.Time{}
		s.pool.lanes.served(name, s.rank)
	}
	return sent
}

// admits leaves the decision to the server where the budget is not watched.
func (l *lane) admits(action drain.Action, budget *policyv1.PodDisruptionBudget, ahead int, now time.Time) bool {
	if budget == nil {
		return true
	}
	if budget.ResourceVersion != l.version || now.Sub(l.last.at) > yieldFor {
		l.version, l.used = budget.ResourceVersion, 0
	}
	room := pdb.Room(budget) - l.used
	switch {
	case room <= 0:
		l.yielding = time.Time{}
		return action.Probe && now.Sub(l.last.at) > flowingFor
	case room > ahead:
		return true
	case l.yielding.IsZero():
		l.yielding = now
	}
	return now.Sub(l.yielding) >= yieldFor
}
