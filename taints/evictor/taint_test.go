package evictor_test

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	"github.com/drainkit/drainkit/taints/evictor"
)

var errConflict = apierrors.NewConflict(corev1.Resource("nodes"), "n", errors.New("changed"))

func TestAddAndRemoveTaintWriteOnce(t *testing.T) {
	f := newFixture(t, newNode("other"))
	for _, want := range []bool{true, false} {
		changed, err := evictor.AddTaint(t.Context(), f.config.Client, "n", noExecute("a"))
		if got := f.node().Spec.Taints; err != nil || changed != want || len(got) != 2 || got[1].TimeAdded == nil {
			t.Fatalf("AddTaint = %t, %v; taints %v", changed, err, got)
		}
	}
	for _, want := range []bool{true, false} {
		changed, err := evictor.RemoveTaint(t.Context(), f.config.Client, "n", noExecute("a"))
		if got := f.node().Spec.Taints; err != nil || changed != want || len(got) != 1 || got[0].Key != "other" {
			t.Fatalf("RemoveTaint = %t, %v; taints %v", changed, err, got)
		}
	}
	f.wantCalls("get nodes", "patch nodes", "get nodes", "get nodes", "patch nodes", "get nodes")
}

func TestAddTaintKeepsAConcurrentChange(t *testing.T) {
	f := newFixture(t, newNode())
	f.intercept("patch", "nodes", func(clienttesting.Action) error {
		if len(f.node().Spec.Taints) > 0 {
			return nil
		}
		f.setTaints("theirs")
		return errConflict
	})
	_, err := evictor.AddTaint(t.Context(), f.config.Client, "n", noExecute("ours"))
	if got := f.node().Spec.Taints; err != nil || len(got) != 2 {
		t.Errorf("error %v, taints %v", err, got)
	}
}

func TestAddTaintGivesUpOnEndlessConflicts(t *testing.T) {
	f := newFixture(t, newNode())
	f.intercept("patch", "nodes", func(clienttesting.Action) error { return errConflict })
	if changed, err := evictor.AddTaint(t.Context(), f.config.Client, "n", noExecute("a")); changed || !apierrors.IsConflict(err) {
		t.Errorf("AddTaint = %t, %v", changed, err)
	}
}

func TestAddTaintSparesAReplacedNode(t *testing.T) {
	f := newFixture(t, newNode())
	f.intercept("patch", "nodes", func(a clienttesting.Action) error {
		node := newNode()
		node.UID = "n-2"
		must(t, f.cs.Tracker().Update(a.GetResource(), node, ""))
		return errConflict
	})
	if _, err := evictor.AddTaint(t.Context(), f.config.Client, "n", noExecute("a")); err == nil || !strings.Contains(err.Error(), "replaced") {
		t.Errorf("error = %v", err)
	}
}
