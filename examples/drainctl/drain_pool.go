package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

// drainPool drains several nodes at once, and returns the error of each that failed.
func (j *drainJob) drainPool(ctx context.Context, nodes []*corev1.Node) (map[string]error, error) {
	shared := &screen{out: j.stdout, tall: true}
	pool, views, byName := drainer.Pool{Parallel: j.parallel}, map[string]*drainView{}, map[string]*corev1.Node{}
	for _, node := range nodes {
		pool.Nodes, byName[node.Name], views[node.Name] = append(pool.Nodes, node.Name), node, shared.view(j.stdout, j.stderr)
	}
	pool.Configure = func(name string, config *drainer.Config) {
		// The flags were checked, and only the time differs.
		config.Policy, _ = j.policy.policy(time.Now())
		config.NodeUID, config.OnEvent = byName[name].UID, j.showIn(views[name])
	}
	failures := map[string]error{}
	pool.OnDone = func(name string, plan drain.Plan, err error) {
		if failures[name] = j.conclude(ctx, views[name], plan, err); failures[name] != nil && ctx.Err() == nil {
			fmt.Fprintln(views[name].err, "error:", escape(failures[name].Error()))
		}
		views[name].latest.Store(nil)
	}
	d, err := drainer.New(j.config(j.client))
	if err != nil {
		return nil, err
	}
	shared.start(func(rows int) (lines []string) {
		for _, name := range pool.Nodes {
			lines = append(lines, views[name].status(0)...)
		}
		if len(lines) > rows {
			lines = append(lines[:rows-1], fmt.Sprintf("and %d more nodes", len(lines)-rows+1))
		}
		return lines
	})
	defer shared.stop()
	if err := d.RunPool(ctx, pool); len(failures) < len(nodes) {
		return nil, err
	}
	return failures, nil
}
