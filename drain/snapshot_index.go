package drain

import (
	"cmp"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/drainkit/drainkit/internal/pdb"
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

// indexAbove is the length up to which a scan beats building an index.
const indexAbove = 16

// term is a label that an object must have: with this value, or with any.
type term struct {
	key, value string
	anyValue   bool
}

// alternatives returns terms of which a match has exactly one, or nil if r
// can match by the absence of a label.
func alternatives(r labels.Requirement) []term {
	switch r.Operator() {
	case selection.Equals, selection.DoubleEquals, selection.In:
		var terms []term
		for _, value := range r.Values().List() {
			terms = append(terms, term{key: r.Key(), value: value})
		}
		return terms
	case selection.Exists:
		return []term{{key: r.Key(), anyValue: true}}
	}
	return nil
}

// rarest returns the alternatives of the selector's cheapest requirement.
func rarest(selector labels.Selector, cost func(term) int) []term {
	requirements, _ := selector.Requirements()
	var best []term
	bestCost := 0
	for _, r := range requirements {
		terms, total := alternatives(r), 0
		for _, t := range terms {
			total += cost(t)
		}
		if terms != nil && (best == nil || total < bestCost) {
			best, bestCost = terms, total
		}
	}
	return best
}

// labelIndex finds pods, or workloads by the labels of their pods.
type labelIndex struct {
	all    []runtime.Object
	byTerm map[term][]int32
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
	if len(objects) <= indexAbove {
		return ix
	}
	ix.byTerm = map[term][]int32{}
	for i, obj := range objects {
		for key, value := range podLabels(obj) {
			for _, t := range [...]term{{key: key, value: value}, {key: key, anyValue: true}} {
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
	var terms []term
	if ix.byTerm != nil {
		terms = rarest(selector, func(t term) int { return len(ix.byTerm[t]) })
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

type compiledBudget struct {
	budget   *policyv1.PodDisruptionBudget
	selector labels.Selector
}

// budgetIndex files each budget under the label that fewest budgets share.
type budgetIndex struct {
	byKey   map[string]*budgetsOfKey
	scanned []compiledBudget
}

type budgetsOfKey struct {
	byValue  map[string][]compiledBudget
	anyValue []compiledBudget
}

func newBudgetIndex(objects []runtime.Object) *budgetIndex {
	var all []compiledBudget
	for _, budget := range typed[*policyv1.PodDisruptionBudget](objects) {
		selector := pdb.Selector(budget)
		if _, selectable := selector.Requirements(); selectable {
			all = append(all, compiledBudget{budget, selector})
		}
	}
	if len(all) <= indexAbove {
		return &budgetIndex{scanned: all}
	}
	shared := map[term]int{}
	for _, b := range all {
		requirements, _ := b.selector.Requirements()
		for _, r := range requirements {
			for _, t := range alternatives(r) {
				shared[t]++
			}
		}
	}
	ix := &budgetIndex{byKey: map[string]*budgetsOfKey{}}
	for _, b := range all {
		terms := rarest(b.selector, func(t term) int { return shared[t] })
		if terms == nil {
			ix.scanned = append(ix.scanned, b)
		}
		for _, t := range terms {
			filed := ix.byKey[t.key]
			if filed == nil {
				filed = &budgetsOfKey{byValue: map[string][]compiledBudget{}}
				ix.byKey[t.key] = filed
			}
			if t.anyValue {
				filed.anyValue = append(filed.anyValue, b)
			} else {
				filed.byValue[t.value] = append(filed.byValue[t.value], b)
			}
		}
	}
	return ix
}

func (ix *budgetIndex) selecting(set labels.Set) []*policyv1.PodDisruptionBudget {
	var out []*policyv1.PodDisruptionBudget
	try := func(candidates []compiledBudget) {
		for _, c := range candidates {
			if c.selector.Matches(set) {
				out = append(out, c.budget)
			}
		}
	}
	try(ix.scanned)
	if ix.byKey != nil {
		for key, value := range set {
			if filed := ix.byKey[key]; filed != nil {
				try(filed.byValue[value])
				try(filed.anyValue)
			}
		}
	}
	slices.SortFunc(out, func(a, b *policyv1.PodDisruptionBudget) int { return cmp.Compare(a.Name, b.Name) })
	return out
}
