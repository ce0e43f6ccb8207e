package main

import (
	"encoding/json"
	"slices"
	"testing"
	"testing/synctest"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/csi"
)

func TestCSINamesTheDeadlockInASnapshot(t *testing.T) {
	input := testdataText(t, "csi-preemption.yaml")
	runOnInput(t, input, "csi n1").want(exitBlocked, "default/csi-q6rkb", "disk.example.com", "default/db-0", "cpu=300m", "no safe victims", "--force-delete-stopped")
	runOnInput(t, input, "csi n2").want(exitDone, "No deadlock on node n2", "default/csi-fqcfk")
	runOnInput(t, input, "csi n2 --rise cpu=9").want(exitDone, "would not fit")
	runOnInput(t, input, "csi n2 -o json").want(exitDone, `"deadlocks": []`).without("null")
	runOnInput(t, nodeYAML("n1", "", ""), "csi n1").want(exitError, "no Pod objects")

	var report csiReport
	if err := json.Unmarshal([]byte(runOnInput(t, input, "csi n1 -o json --force-delete-stopped").want(exitBlocked).stdout), &report); err != nil {
		t.Fatal(err)
	}
	if d := report.Deadlocks[0]; d.Missing.Cpu().String() != "300m" || d.Remedy.Outcome != csi.Found || someRefs(d.Remedy.ForceDelete) != "default/db-0" {
		t.Errorf("deadlock: %+v", d)
	}
}

func TestCSIFixForcesNothingUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeCluster(t, testdataText(t, "csi-preemption.yaml"))
		c.run("csi n1 --fix").want(exitBlocked, "no safe victims")
		c.run("csi n1 --force-delete-stopped").want(exitBlocked, "force-delete default/db-0")
		c.run("csi n2 --fix").want(exitDone, "No deadlock")
		if len(c.writes()) > 0 {
			t.Fatalf("writes: %v", c.writes())
		}
		// No scheduler runs here, so the plugin never starts.
		c.run("csi n1 --fix --force-delete-stopped --timeout 1m").want(exitTimedOut, "force-deleting pod default/db-0", "waiting for the node plugin of disk.example.com to run")
		if !slices.Equal(c.writes(), []string{"delete pods"}) {
			t.Errorf("writes: %v", c.writes())
		}
	})
}

func TestCSIFixPinsAndRetriesItsEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const asksForCPU = "containers: [{name: c, resources: {requests: {cpu: 400m}}}]"
		input := testdataText(t, "csi-preemption.yaml") + podYAML("web", "n1", ownedBy("ReplicaSet"), asksForCPU, "Running")
		c := newFakeCluster(t, input)
		// The plugin must lack no more than web holds.
		if err := c.Tracker().Delete(fakePods, "default", "db-2"); err != nil {
			t.Fatal(err)
		}
		tries := 0
		c.refuse = func(e *policyv1.Eviction) error {
			if tries++; *e.DeleteOptions.Preconditions.UID != "web" || tries < 3 {
				return apierrors.NewTooManyRequests("not now", 0)
			}
			return nil
		}
		c.run("csi n1 --fix --timeout 1m").want(exitTimedOut, "retrying", "evicting pod shop/web")
		if tries != 3 {
			t.Errorf("%d evictions", tries)
		}
	})
}
