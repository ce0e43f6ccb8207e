package drainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/kube"
)

const (
	// actFor keeps a pass short and its reads fresh. What is left is planned again.
	actFor = 2 * time.Second
	// budgetGap lets the disruption controller write a budget's status between
	// two evictions. Each conflict with it costs 500 ms inside the server.
	budgetGap = 25 * time.Millisecond
)

var errUnknownAction = errors.New("unknown kind of action")

type result struct {
	action drain.Action
	err    error
	// at is zero if the action was not sent.
	at time.Time
}

// apply sends the actions under one budget in turn, and all others at once.
func (s *session) apply(ctx context.Context, plan drain.Plan) []result {
	results := make([]result, len(plan.Actions))
	var lanes [][]*result
	type budget struct{ namespace, name string }
	laneOf := map[budget]int{}
	for i, action := range plan.Actions {
		results[i].action = action
		b := budget{action.Pod.Namespace, action.Budget}
		lane, exists := laneOf[b]
		if !exists || action.Budget == "" {
			lane, lanes = len(lanes), append(lanes, nil)
			laneOf[b] = lane
		}
		lanes[lane] = append(lanes[lane], &results[i])
	}
	// The longest lane decides how long the pass takes.
	slices.SortStableFunc(lanes, func(a, b []*result) int { return cmp.Compare(len(b), len(a)) })

	clock := s.config.Clock
	stop := clock.Now().Add(actFor)
	if plan.Outcome != drain.TimedOut && !plan.Deadline.IsZero() && plan.Deadline.Before(stop) {
		stop = plan.Deadline
	}
	s.each(len(lanes), func(i int) {
		for j, r := range lanes[i] {
			if j > 0 && lanes[i][j-1].err == nil {
				clock.Sleep(budgetGap)
			}
			if ctx.Err() != nil || !clock.Now().Before(stop) {
				return
			}
			r.err = s.send(ctx, r.action, false)
			r.at = clock.Now()
		}
	})
	return slices.DeleteFunc(results, func(r result) bool { return r.at.IsZero() || r.err != nil && ctx.Err() != nil })
}

func (d *Drainer) send(ctx context.Context, action drain.Action, dryRun bool) error {
	pod := action.Pod
	opts := metav1.DeleteOptions{GracePeriodSeconds: action.GraceSeconds}
	// Only a fake clientset has pods with no UID.
	if pod.UID != "" {
		opts.Preconditions = &metav1.Preconditions{UID: &pod.UID}
	}
	if dryRun {
		opts.DryRun = []string{metav1.DryRunAll}
	}
	switch action.Kind {
	case drain.ActionEvict:
		return d.config.Client.Evict(ctx, &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			DeleteOptions: &opts,
		})
	case drain.ActionDelete:
		return d.config.Client.DeletePod(ctx, pod.Namespace, pod.Name, opts)
	}
	return fmt.Errorf("%w: %q", errUnknownAction, action.Kind)
}

// announce emits the results, and returns the first error that no retry can mend.
func (d *Drainer) announce(node string, results []result, dryRun bool) error {
	var lasting error
	for _, r := range results {
		kind := Accepted
		if r.err != nil {
			kind = Rejected
		}
		d.emit(Event{Kind: kind, Node: node, Action: r.action, DryRun: dryRun, Err: r.err})
		if lasting == nil && r.err != nil && (kube.IsMissingPermission(r.err) || errors.Is(r.err, errUnknownAction)) {
			lasting = r.err
		}
	}
	return lasting
}

// each calls f(0) to f(n-1), with bounded concurrency, and waits for them.
func (d *Drainer) each(n int, f func(int)) {
	workers := min(n, d.config.Concurrency)
	if workers <= 1 {
		for i := range n {
			f(i)
		}
		return
	}
	var next atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	wg.Wait()
}
