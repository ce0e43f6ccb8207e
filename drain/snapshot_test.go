package drain_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/drain"
)

func TestSnapshotTellsNotReadFromNone(t *testing.T) {
	var s drain.Snapshot
	if _, read := s.DaemonSet("default", "a"); read {
		t.Error("the zero Snapshot has read a DaemonSet")
	}
	s.Add(drain.Query{Kind: drain.KindDaemonSet, Namespace: "default", Name: "a"}, newDaemonSet("b"))
	if ds, read := s.DaemonSet("default", "a"); ds != nil || !read {
		t.Errorf("a: got %v, %v, want known to be absent", ds, read)
	}
	if ds, read := s.DaemonSet("default", "b"); ds != nil || read {
		t.Errorf("b did not answer the query, yet got %v, %v", ds, read)
	}
}

func TestLiveReadOfANodeOutranksOtherReads(t *testing.T) {
	onNode, all := drain.Query{Kind: drain.KindPod, Node: "n1"}, drain.Query{Kind: drain.KindPod, Namespace: "default"}
	for _, order := range [][]drain.Query{{onNode, all}, {all, onNode}} {
		var s drain.Snapshot
		for _, q := range order {
			s.Add(q, map[drain.Query]runtime.Object{onNode: newPod("live"), all: newPod("ghost")}[q])
		}
		if pods, _ := s.PodsOn("n1"); len(pods) != 1 || pods[0].Name != "live" {
			t.Errorf("after %v, got %d pods", order, len(pods))
		}
	}
}

func TestIndexesAgreeWithAScan(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	word := func() string { return string(rune('a' + r.IntN(4))) }
	operators := []metav1.LabelSelectorOperator{metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist}
	var pods []*corev1.Pod
	var budgets []*policyv1.PodDisruptionBudget
	var objects []runtime.Object
	for i := range 200 {
		pod := newPod(fmt.Sprintf("p%03d", i))
		pod.Labels = map[string]string{word(): word(), word(): word()}
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprintf("b%03d", i)}}
		if i > 0 {
			budget.Spec.Selector = &metav1.LabelSelector{}
			if r.IntN(2) == 0 {
				budget.Spec.Selector.MatchLabels = map[string]string{word(): word()}
			}
			for range r.IntN(3) {
				e := metav1.LabelSelectorRequirement{Key: word(), Operator: operators[r.IntN(4)]}
				if e.Operator == metav1.LabelSelectorOpIn || e.Operator == metav1.LabelSelectorOpNotIn {
					e.Values = []string{word(), word()}
				}
				budget.Spec.Selector.MatchExpressions = append(budget.Spec.Selector.MatchExpressions, e)
			}
		}
		pods, budgets, objects = append(pods, pod), append(budgets, budget), append(objects, pod, budget)
	}
	s := drain.NewSnapshot(objects...)

	selecting := map[*corev1.Pod][]*policyv1.PodDisruptionBudget{}
	for _, budget := range budgets[1:] {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			t.Fatal(err)
		}
		var want []runtime.Object
		for _, pod := range pods {
			if selector.Matches(labels.Set(pod.Labels)) {
				want, selecting[pod] = append(want, pod), append(selecting[pod], budget)
			}
		}
		if got, _ := s.List(drain.Query{Kind: drain.KindPod, Namespace: "default", Labels: selector.String()}); !slices.Equal(got, want) {
			t.Errorf("%q: got %d pods, want %d", selector, len(got), len(want))
		}
	}
	for _, pod := range pods {
		if got, _ := s.Budgets(pod); !slices.Equal(got, selecting[pod]) {
			t.Errorf("%v: got %d budgets, want %d", pod.Labels, len(got), len(selecting[pod]))
		}
	}
}
