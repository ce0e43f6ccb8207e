package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/internal/kube"
)

var uncordonCommand = command{
	name:    "uncordon",
	args:    "NODE...",
	summary: "End a drain, and let pods onto the nodes again",
	details: `It puts back surged pods, and removes what the drain put on the node.
 A cordon that someone else had set stays, unless --force
is given. A node with no drain is uncordoned as by kubectl.`,
	setup: func(flags *pflag.FlagSet) action {
		selected := addNodesFlag(flags)
		force := flags.Bool("force", false, "Uncordon whoever set the cordon, and even if the drain's progress cannot be read")

		return func(ctx context.Context, a *app, args []string) error {
			queries, err := selected.queries(args)
			if err != nil {
				return err
			}
			clientset, err := a.client()
			if err != nil {
				return err
			}
			client := a.patient(drainer.NewClient(clientset))
			nodes, err := readNodes(ctx, client, queries)
			if err != nil {
				return err
			}
			for _, node := range nodes {
				if nodeErr := a.uncordon(ctx, client, node, *force); nodeErr != nil {
					if err != nil {
						a.report(ctx, err)
					}
					err = nodeErr
				}
			}
			return err
		}
	},
}

func (a *app) uncordon(ctx context.Context, client drainer.Client, node *corev1.Node, force bool) error {
	name, wasCordoned := escape(node.Name), node.Spec.Unschedulable
	switch _, stored, err := storedProgress(node); {
	case errors.Is(err, drain.ErrProgressVersion) && !force:
		return fmt.Errorf("%w; --force uncordons the node and leaves the annotation", err)
	case errors.Is(err, drain.ErrProgressVersion):
		fmt.Fprintf(a.stderr, "Warning: leaving the %s\n", escape(err.Error()))
	default:
		if err != nil {
			fmt.Fprintf(a.stderr, "Warning: removing the %s\n", escape(err.Error()))
		}
		d, err := drainer.New(drainer.Config{Client: client, NodeUID: node.UID, OnEvent: newDrainView(a.stdout, a.stderr).show})
		if err != nil {
			return err
		}
		if node, err = d.Abort(ctx, node.Name); err != nil {
			return err
		}
		if stored && node.Spec.Unschedulable && !force {
			fmt.Fprintf(a.stdout, "node/%s stays cordoned: the drain has ended, but someone else set the cordon. To lift it, run this again or pass --force.\n", name)
			return nil
		}
	}

	if node.Spec.Unschedulable {
		if err := liftCordon(ctx, client, node); err != nil {
			return err
		}
	}
	if wasCordoned {
		fmt.Fprintf(a.stdout, "node/%s uncordoned\n", name)
	} else {
		fmt.Fprintf(a.stdout, "node/%s already uncordoned\n", name)
	}
	return nil
}

func liftCordon(ctx context.Context, client drainer.Client, node *corev1.Node) error {
	return kube.RetryOnConflict(func(bool) error {
		nodes, err := readNodes(ctx, client, []drain.Query{{Kind: drain.KindNode, Name: node.Name}})
		if err != nil {
			return err
		}
		if nodes[0].UID != node.UID {
			return errors.New("node " + node.Name + " was replaced by another of that name")
		}
		open := nodes[0].DeepCopy()
		open.Spec.Unschedulable = false
		_, err = client.PatchNode(ctx, nodes[0], open)
		return err
	})
}
