package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/utils/clock"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

var planCommand = command{
	name:     "plan",
	readOnly: true,
	args:     "NODE",
	summary:  "Show what a drain would do with each pod, and what blocks it",
	details:  "It changes nothing. It exits with 2 if the drain is blocked or any blocker is proven.",
	setup: func(flags *pflag.FlagSet) action {
		files, now, output := addFileFlag(flags), addNowFlag(flags), addOutputFlag(flags, formatJSON, formatDOT)
		policyFlags := addPolicyFlags(flags, true)

		return func(ctx context.Context, a *app, args []string) error {
			name, err := oneNode(args)
			if err != nil {
				return err
			}
			at := now.time()
			policy, err := policyFlags.policy(at)
			if err != nil {
				return err
			}
			var plan drain.Plan
			var absent []drain.Kind
			if files.given() {
				cluster, readErr := files.readCluster(ctx, a.stdin)
				if readErr != nil {
					return readErr
				}
				cluster.warnOfBareBudgets(a.stderr)
				absent = cluster.absentKinds(policy)
				plan, err = cluster.plan(policy, name, at)
			} else {
				plan, err = a.planLive(ctx, policy, name, at)
			}
			if err != nil {
				return err
			}

			report := newPlanReport(plan, absent, at)
			switch output.format {
			case formatJSON:
				err = writeJSON(a.stdout, report)
			case formatDOT:
				err = report.writeDOT(a.stdout)
			default:
				err = report.writeText(a.stdout)
			}
			if err == nil && cannotFinish(plan) {
				return errBlocked
			}
			return err
		}
	},
}

// plan goes on from the drain that is stored on the node, if there is one.
func (c savedCluster) plan(policy drain.Policy, name string, now time.Time) (drain.Plan, error) {
	var progress drain.Progress
	node, notFound := findNode(c.Objects, name)
	if notFound == nil {
		stored, _, err := storedProgress(node)
		if err != nil {
			return drain.Plan{}, err
		}
		_, progress = policy.Cordon.Apply(node, stored.Resume(now))
	}
	// With no Node objects at all, pods that name the node are enough.
	plan, err := policy.Plan(c.snapshot, name, progress, now)
	if errors.Is(err, drain.ErrUnknownNode) && notFound != nil {
		err = notFound
	}
	return plan, err
}

func (a *app) planLive(ctx context.Context, policy drain.Policy, name string, now time.Time) (drain.Plan, error) {
	clientset, err := a.client()
	if err != nil {
		return drain.Plan{}, err
	}
	d, err := drainer.New(drainer.Config{
		Client: a.patient(drainer.NewClient(clientset)), Policy: policy, Clock: stoppedClock{at: now},
		OnEvent: newDrainView(a.stderr, a.stderr).show,
	})
	if err != nil {
		return drain.Plan{}, err
	}
	return d.Plan(ctx, name)
}

type stoppedClock struct {
	clock.RealClock
	at time.Time
}

func (c stoppedClock) Now() time.Time { return c.at }
