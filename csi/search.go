package csi

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// searchSteps bounds the search of one tier, since covering several resources
// at once is NP-hard. One missing resource takes a few steps for each victim.
const searchSteps = 20_000

// candidate is a pod that may be removed.
type candidate struct {
	*tenant
	spends *budget // nil if removing it costs no budget
}

// compareHarm orders the tiers: by priority, then pods that nothing would
// recreate, and last of all the forced deletes.
func compareHarm(a, b candidate) int {
	return cmp.Or(
		falseFirst(terminating(a.pod), terminating(b.pod)),
		cmp.Compare(priority(a.pod), priority(b.pod)),
		falseFirst(metav1.GetControllerOfNoCopy(a.pod) == nil, metav1.GetControllerOfNoCopy(b.pod) == nil),
	)
}

// choose admits one tier after another until some set frees what is missing.
func choose(missing amounts, candidates []candidate) ([]*corev1.Pod, Outcome) {
	candidates = slices.Clone(candidates)
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Or(compareHarm(a, b), comparePods(a.pod, b.pod)) })
	outcome := NoneExist
	for end := 1; end <= len(candidates); end++ {
		if end < len(candidates) && compareHarm(candidates[end-1], candidates[end]) == 0 {
			continue
		}
		s := newSearch(missing, candidates[:end])
		s.extend(0)
		if s.best != nil {
			return s.victims(), Found
		}
		if s.steps >= searchSteps {
			outcome = Undecided
		} else {
			outcome = NoneExist
		}
	}
	return nil, outcome
}

// item is a candidate reduced to numbers.
type item struct {
	pod    *corev1.Pod
	frees  []int64 // by resource, capped at what is missing
	budget int     // index into search.left
	share  int64   // sum over resources of the part of the need that it meets
}

// search is branch and bound for the fewest items that meet the need within their budgets.
type search struct {
	items   []item  // largest share first, so the first descent is the greedy answer
	largest [][]int // for each resource, the items by how much of it they free
	need    []int64 // still missing, given chosen
	left    []int   // evictions left in each budget; the first stands for no budget
	scratch []int
	chosen  []int
	best    []int
	steps   int
}

func newSearch(missing amounts, candidates []candidate) *search {
	s := &search{left: []int{len(candidates)}}
	names := slices.Sorted(maps.Keys(missing))
	for _, name := range names {
		s.need = append(s.need, missing[name])
	}
	index := map[*budget]int{nil: 0}
	for _, c := range candidates {
		if _, ok := index[c.spends]; !ok {
			index[c.spends] = len(s.left)
			s.left = append(s.left, c.spends.allowed())
		}
		it := item{pod: c.pod, budget: index[c.spends]}
		for r, name := range names {
			frees := min(c.requests[name], s.need[r])
			it.frees = append(it.frees, frees)
			it.share += int64(float64(frees) / float64(s.need[r]) * (1 << 52))
		}
		s.items = append(s.items, it)
	}
	slices.SortStableFunc(s.items, func(a, b item) int { return cmp.Compare(b.share, a.share) })
	for r := range names {
		order := make([]int, len(s.items))
		for i := range order {
			order[i] = i
		}
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(s.items[b].frees[r], s.items[a].frees[r]) })
		s.largest = append(s.largest, order)
	}
	return s
}

// extend tries each item from the given one on as the next victim.
func (s *search) extend(from int) {
	if s.met() {
		s.best = slices.Clone(s.chosen)
		return
	}
	for i := from; s.steps < searchSteps && s.promising(i); i++ {
		s.steps++
		// An item like the last leads only to sets like those just tried.
		if s.left[s.items[i].budget] == 0 || !s.helps(i) || i > from && s.alike(i, i-1) {
			continue
		}
		s.chosen = append(s.chosen, i)
		s.take(i, 1)
		s.extend(i + 1)
		s.take(i, -1)
		s.chosen = s.chosen[:len(s.chosen)-1]
	}
}

// promising reports whether the items from the given one on could meet each
// need, taken alone, with fewer victims than the best set so far.
func (s *search) promising(from int) bool {
	most := len(s.items)
	if s.best != nil {
		most = len(s.best) - 1 - len(s.chosen)
	}
	for r, need := range s.need {
		s.scratch = append(s.scratch[:0], s.left...)
		taken := 0
		for _, i := range s.largest[r] {
			if need <= 0 || taken >= most {
				break
			}
			if it := &s.items[i]; i >= from && s.scratch[it.budget] > 0 {
				s.scratch[it.budget]--
				need -= it.frees[r]
				taken++
			}
		}
		if need > 0 {
			return false
		}
	}
	return true
}

func (s *search) met() bool { return slices.Max(s.need) <= 0 }

func (s *search) helps(i int) bool {
	for r, need := range s.need {
		if need > 0 && s.items[i].frees[r] > 0 {
			return true
		}
	}
	return false
}

func (s *search) alike(i, j int) bool {
	return s.items[i].budget == s.items[j].budget && slices.Equal(s.items[i].frees, s.items[j].frees)
}

// take removes item i from the node for sign 1, and puts it back for -1.
func (s *search) take(i, sign int) {
	s.left[s.items[i].budget] -= sign
	for r, frees := range s.items[i].frees {
		s.need[r] -= int64(sign) * frees
	}
}

// victims drops any needless pod, which a search cut short may have kept.
func (s *search) victims() []*corev1.Pod {
	for _, i := range s.best {
		s.take(i, 1)
	}
	var pods []*corev1.Pod
	for _, i := range s.best {
		if s.take(i, -1); !s.met() {
			s.take(i, 1)
			pods = append(pods, s.items[i].pod)
		}
	}
	return pods
}
