package reconciler

import (
	"context"
	"slices"
	"time"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/lifecycle"
)

// drain does the work of the cordon, drain and volume phases.
func (s *sequence) drain(ctx context.Context, plan lifecycle.DeletionPlan) (lifecycle.Outcome, error) {
	d, err := drainer.New(drainer.Config{
		Client: s.config.Client, Cache: s.config.Cache, Clock: s.config.Clock, Concurrency: s.config.DrainConcurrency,
		NodeUID: plan.Node.UID, Policy: phasePolicy(s.Drain, plan),
		OnEvent: func(e drainer.Event) {
			s.config.OnEvent(Event{Kind: Draining, Node: e.Node, Machine: s.Machine, Drain: e})
		},
	})
	if err != nil {
		return "", err
	}
	if plan.Phase == lifecycle.PhaseCordon {
		return lifecycle.OutcomeCompleted, d.Cordon(ctx, plan.Node.Name)
	}
	result, err := d.Step(ctx, plan.Node.Name)
	if result.Outcome != "" {
		s.result.Drain = &result
	}
	podsLeft := slices.ContainsFunc(result.Pods, func(p drain.PodPlan) bool { return !p.State.Stays() })
	switch {
	case err != nil:
		return "", err
	case result.Outcome == drain.Drained, plan.Phase == lifecycle.PhaseDrain && !podsLeft:
		return lifecycle.OutcomeCompleted, nil
	case result.Final():
		return lifecycle.OutcomeTimedOut, nil
	}
	s.result.Plan.Message += ": " + result.Message()
	s.result.RequeueAfter = result.RequeueAfter
	return "", nil
}

func phasePolicy(policy drain.Policy, plan lifecycle.DeletionPlan) drain.Policy {
	if plan.Phase == lifecycle.PhaseVolumeWait {
		// The drain is over, whether it finished or not, so no pod is touched.
		stay := drain.Verdict{Decision: drain.Skip, Rule: "DrainOver", Reason: "the drain is over"}
		return drain.Policy{Filters: []drain.PodFilter{drain.Match(drain.Selector{}, stay)},
			Cordon: policy.Cordon, Volumes: policy.Volumes, Unreachable: policy.Unreachable, StallAfter: policy.StallAfter}
	}
	if policy.Timeout > 0 {
		// The node may carry the start time of an earlier drain, which has long run out.
		records := plan.State.Phases()
		policy.Deadline = earlier(policy.Deadline, records[len(records)-1].Started.Add(policy.Timeout))
		policy.Timeout = 0
	}
	return policy
}

func earlier(optional, t time.Time) time.Time {
	if optional.IsZero() || t.Before(optional) {
		return t
	}
	return optional
}
