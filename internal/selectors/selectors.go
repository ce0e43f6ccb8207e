// Package selectors finds which of many label selectors match a set of labels,
// without asking each of them.
package selectors

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// IndexAbove is the length up to which a scan beats building an index.
const IndexAbove = 16

// Term is a label, with this value or with any.
type Term struct {
	Key, Value string
	AnyValue   bool
}

func (t Term) in(set labels.Set) bool {
	value, has := set[t.Key]
	return has && (t.AnyValue || value == t.Value)
}

// termsOf returns the terms of which a match has exactly one, or else those of
// which it has none.
func termsOf(r labels.Requirement) (needed, barred []Term) {
	var terms []Term
	for _, value := range slices.Compact(slices.Sorted(slices.Values(r.ValuesUnsorted()))) {
		terms = append(terms, Term{Key: r.Key(), Value: value})
	}
	switch r.Operator() {
	case selection.Equals, selection.DoubleEquals, selection.In:
		return terms, nil
	case selection.NotEquals, selection.NotIn:
		return nil, terms
	case selection.DoesNotExist:
		return nil, []Term{{Key: r.Key(), AnyValue: true}}
	}
	return []Term{{Key: r.Key(), AnyValue: true}}, nil
}

// Rarest returns the cheapest terms of which each match has exactly one, or nil
// if the selector can match with no label at all.
func Rarest(selector labels.Selector, cost func(Term) int) []Term {
	requirements, _ := selector.Requirements()
	var best []Term
	bestCost := 0
	for _, r := range requirements {
		terms, _ := termsOf(r)
		total := 0
		for _, t := range terms {
			total += cost(t)
		}
		if terms != nil && (best == nil || total < bestCost) {
			best, bestCost = terms, total
		}
	}
	return best
}

// Index files each selector under the label that fewest others need.
type Index struct {
	selectors []labels.Selector
	byTerm    map[Term]*bucket
	// keys tells for each filed key whether a selector takes any value of it.
	keys    map[string]bool
	unfiled bucket
}

// bucket holds the selectors that no needed label tells apart.
type bucket struct {
	members []int
	// barred has the rest, by a label that rules them all out.
	barred []barredBy
}

type barredBy struct {
	term Term
	bucket
}

// New keeps the slice.
func New(selectors []labels.Selector) *Index {
	ix := &Index{selectors: selectors}
	if len(selectors) <= IndexAbove {
		for i := range selectors {
			ix.unfiled.members = append(ix.unfiled.members, i)
		}
		return ix
	}
	shared, bars := map[Term]int{}, make([][]Term, len(selectors))
	for i, selector := range selectors {
		requirements, _ := selector.Requirements()
		for _, r := range requirements {
			needed, barred := termsOf(r)
			for _, t := range needed {
				shared[t]++
			}
			bars[i] = append(bars[i], barred...)
		}
	}
	ix.byTerm, ix.keys = map[Term]*bucket{}, map[string]bool{}
	for i, selector := range selectors {
		terms := Rarest(selector, func(t Term) int { return shared[t] })
		if _, selectable := selector.Requirements(); selectable && terms == nil {
			ix.unfiled.members = append(ix.unfiled.members, i)
		}
		for _, t := range terms {
			if ix.byTerm[t] == nil {
				ix.byTerm[t] = &bucket{}
			}
			ix.byTerm[t].members = append(ix.byTerm[t].members, i)
			ix.keys[t.Key] = ix.keys[t.Key] || t.AnyValue
		}
	}
	ix.unfiled.split(bars, nil)
	for _, b := range ix.byTerm {
		b.split(bars, nil)
	}
	return ix
}

// split sets apart the members that one label rules out, for as long as they are
// a good part of the bucket. Each label then rules out only a few of those that
// are left, so a scan soon has as many matches as it wants.
func (b *bucket) split(bars [][]Term, used []Term) {
	const goodPart, maxDepth = 16, 32
	for len(b.members) > IndexAbove && len(used) < maxDepth {
		counts := map[Term]int{}
		var best Term
		for _, i := range b.members {
			for _, t := range bars[i] {
				if !slices.Contains(used, t) {
					if counts[t]++; counts[t] > counts[best] {
						best = t
					}
				}
			}
		}
		if counts[best] < max(IndexAbove, len(b.members)/goodPart) {
			return
		}
		part := barredBy{term: best}
		b.members = slices.DeleteFunc(b.members, func(i int) bool {
			barred := slices.Contains(bars[i], best)
			if barred {
				part.members = append(part.members, i)
			}
			return barred
		})
		part.split(bars, append(slices.Clip(used), best))
		b.barred = append(b.barred, part)
	}
}

// Matching returns the positions of the first selectors that match, in
// ascending order and no more than limit.
func (ix *Index) Matching(set labels.Set, limit int) []int {
	found := ix.search(nil, &ix.unfiled, set, limit)
	if len(ix.keys) > 0 {
		for key, value := range set {
			anyValue, filed := ix.keys[key]
			if filed {
				found = ix.search(found, ix.byTerm[Term{Key: key, Value: value}], set, limit)
			}
			if anyValue {
				found = ix.search(found, ix.byTerm[Term{Key: key, AnyValue: true}], set, limit)
			}
		}
	}
	slices.Sort(found)
	return found[:min(len(found), limit)]
}

func (ix *Index) search(found []int, b *bucket, set labels.Set, limit int) []int {
	if b == nil {
		return found
	}
	before := len(found)
	for _, i := range b.members {
		if len(found)-before == limit {
			break
		}
		if ix.selectors[i].Matches(set) {
			found = append(found, i)
		}
	}
	for i := range b.barred {
		if part := &b.barred[i]; !part.term.in(set) {
			found = ix.search(found, &part.bucket, set, limit)
		}
	}
	return found
}
