package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

// dryRunFlag is --dry-run.
type dryRunFlag string

const (
	dryRunNone   dryRunFlag = "none"
	dryRunClient dryRunFlag = "client"
	dryRunServer dryRunFlag = "server"
)

func addDryRunFlag(flags *pflag.FlagSet) *dryRunFlag {
	f := dryRunNone
	flags.VarPF(&f, "dry-run", "", "Change nothing. With server, also ask the server about each eviction").NoOptDefVal = string(dryRunClient)
	return &f
}

func (f *dryRunFlag) Type() string   { return "none|client|server" }
func (f *dryRunFlag) String() string { return string(*f) }

func (f *dryRunFlag) Set(value string) error {
	switch v := dryRunFlag(value); v {
	case dryRunNone, dryRunClient, dryRunServer:
		*f = v
	case "true": // kubectl's older spellings
		*f = dryRunClient
	case "false":
		*f = dryRunNone
	default:
		return errors.New("expected none, client or server")
	}
	return nil
}

// rehearse prints what a drain would do, and fails if it could not finish.
func (j *drainJob) rehearse(ctx context.Context, node *corev1.Node) error {
	view := newDrainView(j.stdout, j.stderr)
	rejected := map[string]error{}
	d, err := j.drainer(j.patient(j.client), node, func(e drainer.Event) {
		if !e.DryRun {
			view.show(e)
		} else if e.Err != nil && !apierrors.IsNotFound(e.Err) {
			rejected[refPath(e.Action.Pod)] = e.Err
		}
	})
	if err != nil {
		return err
	}
	ask, suffix := d.Plan, "(dry run)"
	if *j.dryRun == dryRunServer {
		ask, suffix = d.DryRun, "(server dry run)"
	}
	plan, err := ask(ctx, node.Name)
	if err != nil {
		return err
	}

	name, verb := escape(node.Name), "evicting"
	if j.policy.base.DisableEviction {
		verb = "deleting"
	}
	if !node.Spec.Unschedulable {
		fmt.Fprintf(j.stdout, "node/%s cordoned %s\n", name, suffix)
	}
	refused := hasRefusal(plan)
	for _, pod := range slices.Concat(newPlanReport(plan, nil, plan.Deadline).byStep()...) {
		path := refPath(pod.ref())
		switch err := rejected[path]; {
		case err != nil:
			fmt.Fprintf(j.stdout, "pod %s rejected %s: %s\n", escape(path), suffix, serverAnswer(err))
		case pod.Step > 0 && pod.State != drain.StateTerminating && !refused:
			fmt.Fprintf(j.stdout, "%s pod %s %s\n", verb, escape(path), suffix)
		}
	}
	view.listStaying(plan)
	view.listWarnings(plan)
	writeBlockers(j.stdout, plan.Blockers)
	if cannotFinish(plan) || len(rejected) > 0 {
		return fmt.Errorf("node %s would be %w %s", name, errBlocked, suffix)
	}
	fmt.Fprintf(j.stdout, "node/%s drained %s\n", name, suffix)
	return nil
}
