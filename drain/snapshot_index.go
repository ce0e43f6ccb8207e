package drain

import (
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/internal/pdb"
	"github.com/drainkit/drainkit/internal/selectors"
)

// namespaceIndex keeps selector matching from being quadratic in a large
// namespace. Each part is built when it is first used.
type namespaceIndex struct {
	budgets   func() *budgetIndex
	pods      func() *labelIndex
	workloads func() *labelIndex
	// members caches a *membership for each budget.
	members sync.Map
}

func (d *snapshotData) index(namespace string) *namespaceIndex {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ix := d.indexes[namespace]; ix != nil {
		return ix
	}
	of := func(kind Kind) []runtime.Object { return d.byNamespace[groupKey{kind, namespace}] }
	ix := &namespaceIndex{
		budgets: sync.OnceValue(func() *budgetIndex { return newBudgetIndex(of(KindBudget)) }),
		pods:    sync.OnceValue(func() *labelIndex { return newLabelIndex(of(KindPod)) }),
		workloads: sync.OnceValue(func() *labelIndex {
			return newLabelIndex(slices.Concat(of(KindReplicaSet), of(KindStatefulSet), of(KindJob)))
		}),
	}
	if d.indexes == nil {
		d.indexes = map[string]*namespaceIndex{}
	}
	d.indexes[namespace] = ix
	return ix
}

// labelIndex finds pods, or workloads by the labels of their pods.
type labelIndex struct {
	all    []runtime.Object
	byTerm map[selectors.Term][]int32
}

func podLabels(obj runtime.Object) labels.Set {
	switch o := obj.(type) {
	case *corev1.Pod:
		return o.Labels
	case *appsv1.ReplicaSet:
		return o.Spec.Template.Labels
	case *appsv1.StatefulSet:
		return o.Spec.Template.Labels
	case *batchv1.Job:
		return o.Spec.Template.Labels
	}
	return nil
}

func newLabelIndex(objects []runtime.Object) *labelIndex {
	ix := &labelIndex{all: objects}
	if len(objects) <= selectors.IndexAbove {
		return ix
	}
	ix.byTerm = map[selectors.Term][]int32{}
	for i, obj := range objects {
		for key, value := range podLabels(obj) {
			for _, t := range [...]selectors.Term{{Key: key, Value: value}, {Key: key, AnyValue: true}} {
				ix.byTerm[t] = append(ix.byTerm[t], int32(i))
			}
		}
	}
	return ix
}

func (ix *labelIndex) matching(selector labels.Selector) []runtime.Object {
	var out []runtime.Object
	try := func(obj runtime.Object) {
		if selector.Matches(podLabels(obj)) {
			out = append(out, obj)
		}
	}
	var terms []selectors.Term
	if ix.byTerm != nil {
		terms = selectors.Rarest(selector, func(t selectors.Term) int { return len(ix.byTerm[t]) })
	}
	if terms == nil {
		for _, obj := range ix.all {
			try(obj)
		}
		return out
	}
	var positions []int32
	for _, t := range terms {
		positions = append(positions, ix.byTerm[t]...)
	}
	slices.Sort(positions)
	for _, i := range positions {
		try(ix.all[i])
	}
	return out
}

// budgetIndex has the budgets of a namespace, in order of name.
type budgetIndex struct {
	budgets   []*policyv1.PodDisruptionBudget
	selectors *selectors.Index
}

func newBudgetIndex(objects []runtime.Object) *budgetIndex {
	budgets := typed[*policyv1.PodDisruptionBudget](objects)
	compiled := make([]labels.Selector, len(budgets))
	for i, budget := range budgets {
		compiled[i] = pdb.Selector(budget)
	}
	return &budgetIndex{budgets, selectors.New(compiled)}
}

func (ix *budgetIndex) selecting(set labels.Set, limit int) (out []*policyv1.PodDisruptionBudget) {
	for _, i := range ix.selectors.Matching(set, limit) {
		out = append(out, ix.budgets[i])
	}
	return out
}
