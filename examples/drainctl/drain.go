package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

var drainCommand = command{
	name:    "drain",
	args:    "NODE...",
	summary: "Cordon nodes and evict their pods",
	details: `It takes the flags of kubectl drain. Several nodes are all cordoned first, and then drained in turn, or --parallel at a time.
A blocked drain keeps trying until --timeout. After Ctrl-C or a timeout, the same command resumes it.`,
	setup: func(flags *pflag.FlagSet) action {
		job := &drainJob{policy: addPolicyFlags(flags, false), dryRun: addDryRunFlag(flags)}
		nodes := addNodesFlag(flags)
		flags.BoolVar(&job.failFast, "fail-fast", false, "Exit with 2 as soon as nothing can move")
		flags.IntVar(&job.parallel, "parallel", 1, "Drain this many nodes at once")
		flags.Int64("chunk-size", 500, "Accepted as kubectl does, and ignored: lists are always read 500 at a time")

		return func(ctx context.Context, a *app, args []string) error {
			queries, err := nodes.queries(args)
			if err != nil {
				return err
			}
			if job.parallel < 1 {
				return usagef("--parallel must be at least 1")
			}
			if _, err := job.policy.policy(time.Now()); err != nil {
				return err
			}
			clientset, err := a.client()
			if err != nil {
				return err
			}
			job.app, job.client = a, drainer.NewClient(clientset)
			return job.run(ctx, queries)
		}
	},
}

// drainJob is one run of the drain command.
type drainJob struct {
	*app
	client   drainer.Client
	policy   *policyFlags
	dryRun   *dryRunFlag
	failFast bool
	parallel int
}

func (j *drainJob) run(ctx context.Context, queries []drain.Query) error {
	nodes, err := j.closeNodes(ctx, queries)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	each := j.drain
	if *j.dryRun != dryRunNone {
		each = j.rehearse
	}
	if len(nodes) == 1 {
		return each(ctx, nodes[0])
	}

	report := j.report
	if j.together() {
		ended, err := j.drainPool(ctx, nodes)
		if err != nil {
			return err
		}
		each = func(_ context.Context, node *corev1.Node) error { return ended[node.Name] }
		report = func(context.Context, error) int { return 0 } // Each was reported as it ended.
	}

	// As in kubectl, a node that fails does not keep the rest from draining.
	var pending []string
	var failures []error
	for _, node := range nodes {
		err := each(ctx, node)
		if err == nil {
			continue
		}
		if ctx.Err() != nil && *j.dryRun == dryRunNone {
			return fmt.Errorf("%w The other nodes stay cordoned too", err)
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		report(ctx, err)
		pending, failures = append(pending, node.Name), append(failures, err)
	}
	if len(pending) == 0 {
		return nil
	}
	return fmt.Errorf("not drained: %s (%w)", strings.Join(pending, ", "), worstFailure(failures))
}

func (j *drainJob) together() bool { return j.parallel > 1 && *j.dryRun == dryRunNone }

// worstFailure ranks an error above a timeout, and that above a blocker.
func worstFailure(failures []error) error {
	worst := errBlocked
	for _, err := range failures {
		if errors.Is(err, errTimedOut) {
			worst = errTimedOut
		} else if !errors.Is(err, errBlocked) {
			return errors.New("failed")
		}
	}
	return worst
}

// closeNodes cordons several nodes up front, so that no pod moves to one whose
// turn is still to come. A single node is left to its drain, which retries.
func (j *drainJob) closeNodes(ctx context.Context, queries []drain.Query) ([]*corev1.Node, error) {
	if timeout := j.policy.timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(timeout, 5*time.Second))
		defer cancel()
	}
	client := j.patient(j.client)
	nodes, err := readNodes(ctx, client, queries)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if node.Spec.Unschedulable {
			fmt.Fprintf(j.stdout, "node/%s already cordoned\n", escape(node.Name))
		}
		if len(nodes) == 1 || *j.dryRun != dryRunNone || j.together() {
			continue
		}
		d, err := j.drainer(client, node, newDrainView(j.stdout, j.stderr).show)
		if err == nil {
			err = d.Cordon(ctx, node.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// drainer starts the clock of --timeout.
func (j *drainJob) drainer(client drainer.Client, node *corev1.Node, onEvent func(drainer.Event)) (*drainer.Drainer, error) {
	policy, err := j.policy.policy(time.Now())
	if err != nil {
		return nil, err
	}
	config := j.config(client)
	config.Policy, config.NodeUID, config.OnEvent = policy, node.UID, onEvent
	return drainer.New(config)
}

func (j *drainJob) config(client drainer.Client) drainer.Config {
	config := drainer.Config{Client: client, FailFast: j.failFast}
	if j.policy.timeout == 0 {
		// Only another command line lifts a refusal, so with no timeout the wait would never end.
		config.FailOn = []drain.Reason{drain.ReasonRefused}
	}
	return config
}

func (j *drainJob) drain(ctx context.Context, node *corev1.Node) error {
	view := newDrainView(j.stdout, j.stderr)
	d, err := j.drainer(j.client, node, j.showIn(view))
	if err != nil {
		return err
	}
	view.screen.start(view.status)
	plan, err := d.Run(ctx, node.Name)
	view.screen.stop()
	return j.conclude(ctx, view, plan, err)
}

// showIn leaves a plan that ends the drain for a refusal to the summary.
func (j *drainJob) showIn(view *drainView) func(drainer.Event) {
	return func(e drainer.Event) {
		if e.Kind != drainer.Planned || j.policy.timeout > 0 || !hasRefusal(*e.Plan) {
			view.show(e)
		}
	}
}

// conclude reports how the drain of one node ended.
func (j *drainJob) conclude(ctx context.Context, view *drainView, plan drain.Plan, err error) error {
	// A drain that never got to read the pods has nothing to list.
	if len(plan.Pods)+len(plan.Volumes)+len(plan.Blockers)+len(plan.Warnings) > 0 {
		view.summarize(plan)
	}

	name := escape(plan.Node)
	way := fmt.Sprintf("Run the same command to resume, or '%s uncordon %s' to give up.", programName(), name)
	switch {
	case err == nil:
		fmt.Fprintf(view.out, "node/%s drained\n", name)
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted while draining node %s. %s", name, way)
	case errors.Is(err, drainer.ErrBlocked) && j.policy.timeout == 0 && hasRefusal(plan):
		return fmt.Errorf("node %s is %w by refused pods, and stays cordoned. Add the flags named above, or run '%s uncordon %s'", name, errBlocked, programName(), name)
	case errors.Is(err, drainer.ErrBlocked):
		return fmt.Errorf("node %s is %w, and stays cordoned. %s", name, errBlocked, way)
	case errors.Is(err, drainer.ErrTimedOut):
		lastError := strings.TrimPrefix(err.Error(), drainer.ErrTimedOut.Error())
		return fmt.Errorf("the drain of node %s %w after %v%s. %s", name, errTimedOut, j.policy.timeout, lastError, way)
	}
	return err
}

func hasRefusal(plan drain.Plan) bool {
	return slices.ContainsFunc(plan.Blockers, func(b drain.Blocker) bool { return b.Reason == drain.ReasonRefused })
}
