package drain_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
)

var fullCordon = drain.Cordon{Taint: &corev1.Taint{Key: "example.com/bye", Effect: corev1.TaintEffectNoSchedule}, ExcludeFromLoadBalancers: true}

func TestUncordonUndoesOnlyOurMarks(t *testing.T) {
	for name, before := range map[string]func(*corev1.Node){
		"open":     func(*corev1.Node) {},
		"cordoned": func(n *corev1.Node) { n.Spec.Unschedulable = true },
		"tainted":  func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{*fullCordon.Taint} },
		"tainted with another value": func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: fullCordon.Taint.Key, Value: "theirs", Effect: corev1.TaintEffectNoSchedule}}
		},
		"labelled": func(n *corev1.Node) { n.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""} },
	} {
		node := newNode()
		before(node)
		original := node.DeepCopy()
		closed, progress := fullCordon.Apply(node, drain.Progress{})
		if _, excluded := closed.Labels[corev1.LabelNodeExcludeBalancers]; !excluded || !closed.Spec.Unschedulable || len(closed.Spec.Taints) != 1 {
			t.Errorf("%s: not closed: %+v", name, closed)
		}
		if again, same := fullCordon.Apply(closed, progress); again != closed || same.Revision() != progress.Revision() {
			t.Errorf("%s: a second Apply changes something", name)
		}
		if diff := cmp.Diff([]*corev1.Node{original, original}, []*corev1.Node{node, progress.Uncordon(closed)}, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: the input, and the node after Uncordon (-want +got):\n%s", name, diff)
		}
	}
}

func TestWhatStartsANewDrain(t *testing.T) {
	closed, progress := drain.Cordon{}.Apply(newNode(), drain.Progress{})
	progress = planAt(t, drain.Policy{}, progress, noon, newPod("p")).Progress
	replaced := closed.DeepCopy()
	replaced.UID = "another"
	recordoned := closed.DeepCopy()
	if err := json.Unmarshal([]byte(`[{"manager":"kubectl","fieldsV1":{"f:spec":{"f:unschedulable":{}}}}]`), &recordoned.ManagedFields); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		node        *corev1.Node
		fresh, ours bool
	}{
		"still closed":          {closed, false, true},
		"uncordoned by someone": {newNode(), true, true},
		"and cordoned again":    {recordoned, true, false},
		"another node":          {replaced, true, false},
	} {
		if _, got := (drain.Cordon{}).Apply(c.node, progress); got.Started().IsZero() != c.fresh || got.OwnsCordon() != c.ours {
			t.Errorf("%s: started %v, owns the cordon %v", name, got.Started(), got.OwnsCordon())
		}
	}
	if !progress.Uncordon(recordoned).Spec.Unschedulable || !progress.Uncordon(replaced).Spec.Unschedulable {
		t.Error("Uncordon lifts a cordon that is not ours")
	}

	finished := planAt(t, drain.Policy{}, progress, noon, newPod("p", ownedBy("DaemonSet", "d"))).Progress
	if progress.Resume(noon.Add(time.Minute)).Started().IsZero() {
		t.Error("Resume drops a drain that is under way")
	}
	for _, p := range []drain.Progress{finished.Resume(noon), progress.Resume(noon.Add(2 * time.Hour))} {
		if !p.Started().IsZero() || !p.OwnsCordon() {
			t.Error("Resume should start afresh and keep the cordon")
		}
	}
}
