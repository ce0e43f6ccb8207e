package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

var reapCommand = command{
	name:    "reap",
	summary: "Delete the nodes whose instances are gone",
	details: `It prints its decision for each node that is not Ready.

PROGRAM is run without a shell, with the node's name and providerID (which may be empty) as
its two arguments. It prints running, stopped or gone. Anything else, a non-zero exit or a
timeout is unknown, and changes nothing.

A PROGRAM that looks in the wrong region or account finds nothing, and calls every node gone.
Use --cross-check=on if PROGRAM can look up any node: it is then asked about a few Ready nodes
too, and is not believed if it calls one of them gone or stopped.

A node whose kubelet still posts its status or renews its Lease is never deleted or marked
out of service, whatever PROGRAM says.

Control-plane nodes, and nodes annotated ` + lifecycle.KeepAnnotation + `=true, are left alone.`,
	setup: func(flags *pflag.FlagSet) action {
		o := &reapOptions{flags: flags}
		flags.StringVar(&o.program, "instance-command", "", "Ask `PROGRAM` about each node's instance")
		flags.DurationVar(&o.programTimeout, "instance-timeout", 15*time.Second, "Longest run of PROGRAM")
		flags.BoolVar(&o.once, "once", false, "Make one pass and exit")
		flags.DurationVar(&o.interval, "interval", 30*time.Second, "Longest time between passes")
		flags.BoolVar(&o.dryRun, "dry-run", false, "Print the decisions and change nothing")
		flags.DurationVar(&o.policy.MinAge, "min-age", 10*time.Minute, "Spare younger nodes, whose instances may not be listed yet")
		flags.DurationVar(&o.policy.NotReadyFor, "not-ready-for", 5*time.Minute, "Spare nodes that were Ready more recently")
		flags.DurationVar(&o.policy.DeleteAfter, "delete-after", 0, "With no PROGRAM, delete nodes that have not been Ready for this long")
		flags.BoolVar(&o.policy.OutOfService, "out-of-service", false, "Taint stopped nodes out-of-service, which force-deletes their pods")
		flags.BoolVar(&o.policy.IncludeControlPlane, "include-control-plane", false, "Treat control-plane nodes like any other")
		flags.StringVar(&o.crossCheck, "cross-check", "off", "Test PROGRAM on Ready nodes: off, on (recommended), or strict to need \"running\" for one")
		flags.BoolVar(&o.policy.Brake.Disable, "no-brake", false, "Go on even if at least three and over 55% of the nodes are not Ready")
		flags.IntVar(&o.policy.RateLimit.Deletions, "max-deletions", 10, "Most deletions within --per")
		flags.DurationVar(&o.policy.RateLimit.Per, "per", 10*time.Minute, "Span of --max-deletions")
		flags.StringVar(&o.state, "state", "kube-system/drainctl-reap", "ConfigMap `NAMESPACE/NAME` that carries the rate limit from run to run; empty for none")
		return o.run
	},
}

type reapOptions struct {
	flags                      *pflag.FlagSet
	program, crossCheck, state string
	programTimeout, interval   time.Duration
	once, dryRun               bool
	policy                     lifecycle.DeadNodePolicy
}

// config checks the flags, and returns all of the Config that needs no cluster.
func (o *reapOptions) config() (reconciler.Config, error) {
	policy := o.policy
	crossCheck, known := map[string]lifecycle.CrossCheck{
		"on": lifecycle.CrossCheckOn, "strict": lifecycle.CrossCheckStrict, "off": lifecycle.CrossCheckOff,
	}[o.crossCheck]
	config := reconciler.Config{DeadNodes: &policy, DryRun: o.dryRun}
	asks := o.flags.Changed("instance-command")
	switch {
	case !known:
		return config, usagef("--cross-check %q: expected on, off or strict", o.crossCheck)
	case min(policy.MinAge, policy.NotReadyFor, policy.DeleteAfter) < 0:
		return config, usagef("--min-age, --not-ready-for and --delete-after must not be negative")
	case min(o.interval, o.programTimeout, policy.RateLimit.Per) <= 0 || policy.RateLimit.Deletions <= 0:
		return config, usagef("--interval, --instance-timeout, --max-deletions and --per must be positive")
	case asks && policy.DeleteAfter > 0:
		return config, usagef("--delete-after applies only without --instance-command")
	case !asks && crossCheck != lifecycle.CrossCheckOff:
		return config, usagef("--cross-check needs an --instance-command to check")
	case !asks && policy.OutOfService:
		return config, usagef("--out-of-service needs --instance-command to confirm a shutdown")
	}
	// On the command line zero means none, and in the policy the default.
	policy.MinAge, policy.NotReadyFor = cmp.Or(policy.MinAge, drain.Immediately), cmp.Or(policy.NotReadyFor, drain.Immediately)
	policy.CrossCheck = crossCheck
	if asks {
		program, err := newInstanceProgram(o.program, o.programTimeout)
		if err != nil {
			return config, err
		}
		config.Instances = program
	}
	return config, nil
}

func (o *reapOptions) run(ctx context.Context, a *app, args []string) error {
	if len(args) > 0 {
		return usagef("reap takes no arguments, got %q", args)
	}
	config, err := o.config()
	if err != nil {
		return err
	}
	history, err := parseReapState(o.state)
	if err != nil {
		return err
	}
	clientset, err := a.client()
	if err != nil {
		return err
	}
	if history != nil {
		history.api = clientset.CoreV1().ConfigMaps(history.namespace)
		history.optional, history.warnings = !o.flags.Changed("state"), a.stderr
		config.History = history
	}
	report := &reapReport{out: a.stdout, warnings: a.stderr, dryRun: o.dryRun, causes: map[string]error{}}
	config.Client, config.OnEvent = reconciler.NewClient(clientset), report.note
	r, err := reconciler.New(config)
	if err != nil {
		return err
	}

	for {
		results, err := r.Sweep(ctx)
		report.print(results, err == nil)
		switch {
		case o.once:
			return err
		case err != nil && ctx.Err() == nil:
			fmt.Fprintln(a.stderr, "error:", escape(err.Error()))
		}
		select {
		case <-ctx.Done():
			return nil // a signal is how this command ends
		case <-time.After(untilNextPass(results, o.interval, time.Now())):
		}
	}
}

// untilNextPass cuts the interval short, so that a node goes at the time that was printed.
func untilNextPass(results []reconciler.Result, interval time.Duration, now time.Time) time.Duration {
	for _, result := range results {
		if at := result.DeadNode.At; !at.IsZero() {
			interval = min(interval, max(0, at.Sub(now)))
		}
	}
	return interval
}
