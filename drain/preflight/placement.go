package preflight

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/taints"
)

type label struct{ key, value string }

// placement finds the pool of a pod. Pods with the same constraints cost one
// search between them, and a search starts from an index of node labels.
type placement struct {
	byLabel map[label][]int32
	all     []int32
	// taints are the distinct ones that keep pods off an open node.
	taints []corev1.Taint
	// tolerated maps a list of tolerations to the taints that it tolerates.
	tolerated     map[string]string
	byConstraints map[string]*pool
	// effort is how many more nodes may be matched against constraints.
	effort int
	key    []byte
}

func repels(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }

func newPlacement(open []*node) placement {
	p := placement{byLabel: map[label][]int32{}, tolerated: map[string]string{}, byConstraints: map[string]*pool{},
		effort: 100_000 + 256*len(open)}
	seen := map[corev1.Taint]bool{}
	for i, n := range open {
		p.all = append(p.all, int32(i))
		for key, value := range n.object.Labels {
			p.byLabel[label{key, value}] = append(p.byLabel[label{key, value}], int32(i))
		}
		for _, t := range n.object.Spec.Taints {
			if t.TimeAdded = nil; repels(t) && !seen[t] {
				seen[t], p.taints = true, append(p.taints, t)
			}
		}
	}
	return p
}

// poolFor returns nil once the effort is spent.
func (r *room) poolFor(pod *corev1.Pod) *pool {
	required := r.requiredOf(pod)
	tolerated := r.toleratedBy(pod)
	key := appendKey(r.key[:0], tolerated)
	for _, selector := range required {
		for _, term := range selector.NodeSelectorTerms {
			for _, requirements := range [...][]corev1.NodeSelectorRequirement{term.MatchExpressions, term.MatchFields} {
				for _, e := range requirements {
					key = append(appendKey(appendKey(key, e.Key, string(e.Operator)), e.Values...), '\x01')
				}
				key = append(key, '\x02')
			}
		}
		key = append(key, '\x03')
	}
	r.key = key
	p, known := r.byConstraints[string(key)]
	if !known {
		p = r.search(pod.Spec.Tolerations, required)
		r.byConstraints[string(key)] = p
	}
	return p
}

func appendKey(key []byte, parts ...string) []byte {
	for _, part := range parts {
		key = append(append(key, part...), 0)
	}
	return key
}

func (p *placement) toleratedBy(pod *corev1.Pod) string {
	p.key = p.key[:0]
	for _, t := range pod.Spec.Tolerations {
		p.key = appendKey(p.key, t.Key, string(t.Operator), t.Value, string(t.Effect))
	}
	tolerated, known := p.tolerated[string(p.key)]
	if !known {
		marks := slices.Repeat([]byte{'-'}, len(p.taints))
		for i, t := range p.taints {
			if taints.Tolerated(pod.Spec.Tolerations, t) {
				marks[i] = '+'
			}
		}
		tolerated = string(marks)
		p.tolerated[string(p.key)] = tolerated
	}
	return tolerated
}

// requiredOf returns the pod's node selector, its node affinity and that of its
// volumes. Ephemeral volumes are made anew, so they tie it to nothing.
func (r *room) requiredOf(pod *corev1.Pod) []*corev1.NodeSelector {
	var required []*corev1.NodeSelector
	if wanted := pod.Spec.NodeSelector; len(wanted) > 0 {
		var term corev1.NodeSelectorTerm
		for _, key := range slices.Sorted(maps.Keys(wanted)) {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{wanted[key]}})
		}
		required = append(required, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}})
	}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		required = append(required, a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	for i := range pod.Spec.Volumes {
		source := pod.Spec.Volumes[i].PersistentVolumeClaim
		if source == nil {
			continue
		}
		claim, read := r.snapshot.Claim(pod.Namespace, source.ClaimName)
		if !read {
			r.unread.Insert(drain.KindClaim)
		}
		if claim == nil {
			continue
		}
		volume, read := r.snapshot.Volume(claim.Spec.VolumeName)
		if !read {
			r.unread.Insert(drain.KindVolume)
		}
		if volume != nil && volume.Spec.NodeAffinity != nil && volume.Spec.NodeAffinity.Required != nil {
			required = append(required, volume.Spec.NodeAffinity.Required)
		}
	}
	return required
}

func (r *room) search(tolerations []corev1.Toleration, required []*corev1.NodeSelector) *pool {
	candidates := r.all
	var selectors []*nodeaffinity.LazyErrorNodeSelector
	for _, selector := range required {
		selectors = append(selectors, nodeaffinity.NewLazyErrorNodeSelector(selector))
		candidates = r.narrow(candidates, selector)
	}
	// A search of a few nodes is always made: there is at most one for each pod.
	if few := 8; len(candidates) > few {
		if r.effort < len(candidates) {
			return nil
		}
		r.effort -= len(candidates)
	}
	var members []int32
	for _, i := range candidates {
		node := r.open[i].object
		repelled := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return repels(t) && !taints.Tolerated(tolerations, t) })
		if !repelled && !slices.ContainsFunc(selectors, func(s *nodeaffinity.LazyErrorNodeSelector) bool {
			matches, _ := s.Match(node) // as for the scheduler, an invalid term matches nothing
			return !matches
		}) {
			members = append(members, i)
		}
	}
	return r.poolOf(members)
}

// narrow returns the nodes that selector may match, if the index shows them to
// be fewer than candidates.
func (r *room) narrow(candidates []int32, selector *corev1.NodeSelector) []int32 {
	var lists [][]int32
	total := 0
	for _, term := range selector.NodeSelectorTerms {
		best, size := [][]int32{r.all}, len(r.all)
		consider := func(e corev1.NodeSelectorRequirement, lookup func(value string) []int32) {
			var found [][]int32
			n := 0
			for _, value := range e.Values {
				found = append(found, lookup(value))
				n += len(found[len(found)-1])
			}
			if e.Operator == corev1.NodeSelectorOpIn && n < size {
				best, size = found, n
			}
		}
		for _, e := range term.MatchExpressions {
			consider(e, func(value string) []int32 { return r.byLabel[label{e.Key, value}] })
		}
		for _, e := range term.MatchFields {
			if e.Key == metav1.ObjectNameField {
				consider(e, r.named)
			}
		}
		lists, total = append(lists, best...), total+size
	}
	if total >= len(candidates) {
		return candidates
	}
	narrowed := slices.Concat(lists...)
	slices.Sort(narrowed)
	return slices.Compact(narrowed)
}

func (r *room) named(name string) []int32 {
	i, found := indexOf(r.open, name)
	if !found {
		return nil
	}
	return r.all[i : i+1]
}
