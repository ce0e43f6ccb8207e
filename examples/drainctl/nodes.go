package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/internal/kube"
)

// nodesFlag is -l, which stands in for NODE arguments.
type nodesFlag struct{ selector string }

func addNodesFlag(flags *pflag.FlagSet) *nodesFlag {
	f := &nodesFlag{}
	flags.StringVarP(&f.selector, "selector", "l", "", "Take the nodes that match this label `SELECTOR`, in place of NODE")
	return f
}

// queries checks the command line, and returns the reads that it stands for.
func (f *nodesFlag) queries(args []string) ([]drain.Query, error) {
	selector, err := labels.Parse(f.selector)
	switch {
	case err != nil:
		return nil, usagef("--selector: %w", err)
	case !selector.Empty() && len(args) > 0:
		return nil, usagef("give node names or --selector, not both")
	case !selector.Empty():
		return []drain.Query{{Kind: drain.KindNode, Labels: selector.String()}}, nil
	case len(args) == 0:
		return nil, usagef("expected a node name or --selector")
	}
	var queries []drain.Query
	for _, arg := range args {
		q := drain.Query{Kind: drain.KindNode, Name: nodeName(arg)}
		if q.Name == "" {
			return nil, usagef("expected a node name, got %q", arg)
		}
		if !slices.Contains(queries, q) {
			queries = append(queries, q)
		}
	}
	return queries, nil
}

// readNodes finds every node before any is changed, so a typo changes nothing.
func readNodes(ctx context.Context, reader drainer.Reader, queries []drain.Query) ([]*corev1.Node, error) {
	var nodes []*corev1.Node
	for _, q := range queries {
		objects, err := reader.Read(ctx, q)
		switch {
		case err != nil:
			return nil, err
		case len(objects) == 0 && q.Name != "":
			return nil, fmt.Errorf("node %q not found", q.Name)
		case len(objects) == 0:
			return nil, fmt.Errorf("no node matches the selector %q", q.Labels)
		}
		found := kube.OfType[*corev1.Node](objects)
		slices.SortFunc(found, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
		nodes = append(nodes, found...)
	}
	return nodes, nil
}
