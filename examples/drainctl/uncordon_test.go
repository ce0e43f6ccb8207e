package main

import (
	"testing"

	"github.com/drainkit/drainkit/drain"
)

func TestUncordonRemovesTheMarksOfADrain(t *testing.T) {
	c := newFakeCluster(t, nodeYAML("worker", "", ""))
	c.run("drain worker --taint example.com/draining=yes --exclude-from-load-balancers").want(exitDone)
	if n := c.node("worker"); len(n.Spec.Taints) != 1 || len(n.Labels) != 1 {
		t.Fatalf("drained node: %+v", n)
	}
	c.run("uncordon worker").want(exitDone, "node/worker uncordoned")
	if n := c.node("worker"); n.Spec.Unschedulable || len(n.Spec.Taints)+len(n.Labels)+len(n.Annotations) > 0 {
		t.Errorf("uncordoned node: %+v", n)
	}
	c.run("uncordon worker").want(exitDone, "already uncordoned")
}

func TestUncordonLiftsAnothersCordonOnlyWhenAskedAgainOrForced(t *testing.T) {
	c := newFakeCluster(t, nodeYAML("a", "", "unschedulable: true")+nodeYAML("b", "", "unschedulable: true"))
	c.run("drain a b").want(exitDone)
	c.run("uncordon a").want(exitDone, "stays cordoned", "run this again or pass --force")
	if !c.node("a").Spec.Unschedulable {
		t.Fatal("someone else's cordon was lifted")
	}
	c.run("uncordon a").want(exitDone, "node/a uncordoned")
	c.run("uncordon b --force").want(exitDone, "node/b uncordoned")
	if a, b := c.node("a"), c.node("b"); a.Spec.Unschedulable || b.Spec.Unschedulable || len(b.Annotations) > 0 {
		t.Errorf("nodes: %+v, %+v", a, b)
	}
}

func TestUncordonLeavesUnreadableProgress(t *testing.T) {
	const later = `{"version":99}`
	c := newFakeCluster(t, nodeYAML("worker", "annotations: {drainkit.io/progress: '"+later+"'}", "unschedulable: true"))
	c.run("uncordon worker").want(exitError, "unknown drain progress version", "--force")
	if len(c.writes()) > 0 {
		t.Fatalf("writes: %v", c.writes())
	}
	c.run("uncordon worker --force").want(exitDone, "node/worker uncordoned")
	if n := c.node("worker"); n.Spec.Unschedulable || n.Annotations[drain.ProgressAnnotation] != later {
		t.Errorf("node: %+v", n)
	}
}
