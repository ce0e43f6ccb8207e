package preflight

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/nodeinfo"
	"github.com/drainkit/drainkit/internal/podinfo"
	"github.com/drainkit/drainkit/taints"
)

// room models where displaced pods can go. It packs no bins: it only compares
// one pod with one node, and sums with sums, so a shortage that it finds is real.
type room struct {
	*checker
	placement
	dimensions dimensions
	// open are the nodes that take new pods, by name, and everywhere is their pool.
	open       []*node
	everywhere *pool
	pools      map[string]*pool
	shapes     map[*pool]map[string]*shape
	// unplaced counts the pods whose pool was not worked out.
	unplaced int
}

type displaced struct {
	pod   *corev1.Pod
	shape *shape
}

// shape is the pods with the same pool and requests.
type shape struct {
	pool     *pool
	requests amounts

	searched bool
	// fitsAlways is set if the nodes with room for it are never all out at once.
	// If not, they are all in the batch onlyIn, or there are none.
	fitsAlways bool
	onlyIn     int
}

// displace notes a pod if a controller will ask for another on another node.
func (n *node) displace(pod *corev1.Pod) {
	owner := metav1.GetControllerOfNoCopy(pod)
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if owner != nil && owner.Kind != string(drain.KindDaemonSet) && pod.DeletionTimestamp == nil && !taints.Tolerated(pod.Spec.Tolerations, cordon) {
		if n.displaced == nil {
			n.displaced = make([]displaced, 0, len(n.pods))
		}
		n.displaced = append(n.displaced, displaced{pod: pod})
	}
}

func (n *node) takesPods() bool {
	return !n.Cordoned && !n.Draining && !nodeinfo.Down(n.object)
}

func newRoom(c *checker) *room {
	r := &room{checker: c, dimensions: dimensionsOf(c.nodes), pools: map[string]*pool{}, shapes: map[*pool]map[string]*shape{}}
	for _, n := range c.nodes {
		if n.takesPods() {
			r.open, n.free = append(r.open, n), r.dimensions.allocatable(n.object)
		}
	}
	r.placement = newPlacement(r.open)
	r.everywhere = r.poolOf(r.all)
	return r
}

// measure settles what a node has free, and what its displaced pods demand.
func (r *room) measure(n *node) {
	requests, toPlace := r.dimensions.zero(), n.displaced
	for _, pod := range n.pods {
		if podinfo.Finished(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		r.dimensions.requests(requests, pod)
		for i, free := range n.free {
			n.free[i] = max(0, free-requests[i])
		}
		// The displaced pods are in the order of all pods.
		if len(toPlace) == 0 || toPlace[0].pod != pod {
			continue
		}
		p := r.poolFor(pod)
		if p == nil {
			p = r.everywhere
			r.unplaced++
		}
		toPlace[0].shape, toPlace = r.shapeOf(p, requests), toPlace[1:]
		if n.demand(r.everywhere, requests); p != r.everywhere {
			n.demand(p, requests)
		}
	}
}

// sum totals the pools once every node is measured.
func (r *room) sum() {
	for _, p := range r.pools {
		for _, n := range p.nodes {
			p.free.add(n.free)
		}
	}
	r.report.NotModelled = []string{
		"how pods pack onto nodes, and pods that are Pending already",
		"pod affinity, anti-affinity and topology spread",
		"host ports, volume attach limits, dynamic resource claims and quotas",
		"preemption, and nodes that an autoscaler would add",
		"pods that one wave moves onto the nodes of a later one",
	}
	if r.unplaced > 0 {
		r.report.NotModelled = append(r.report.NotModelled,
			fmt.Sprintf("the taints and affinity of %d pods, as the fleet has too many distinct constraints", r.unplaced))
	}
}

func (r *room) shapeOf(p *pool, requests amounts) *shape {
	r.key = r.key[:0]
	for _, n := range requests {
		r.key = binary.AppendVarint(r.key, n)
	}
	s := r.shapes[p][string(r.key)]
	if s == nil {
		if r.shapes[p] == nil {
			r.shapes[p] = map[string]*shape{}
		}
		s = &shape{pool: p, requests: slices.Clone(requests)}
		r.shapes[p][string(r.key)] = s
	}
	return s
}

func (s *shape) fitsOutside(batch int) bool {
	if !s.searched {
		s.searched = true
		s.pool.each(s.requests, func(n *node) bool {
			s.fitsAlways = n.batch == 0 || s.onlyIn != 0 && s.onlyIn != n.batch
			s.onlyIn = n.batch
			return !s.fitsAlways
		})
	}
	return s.fitsAlways || s.onlyIn != 0 && s.onlyIn != batch
}

// batches returns the nodes that are out at one time: each wave, and each
// blocked node by itself.
func (r *room) batches() [][]*node {
	batches := make([][]*node, len(r.report.Waves))
	for _, n := range r.nodes {
		if !n.checked {
			continue
		}
		if n.batch = n.Wave; n.batch == 0 {
			batches = append(batches, nil)
			n.batch = len(batches)
		}
		batches[n.batch-1] = append(batches[n.batch-1], n)
	}
	return batches
}

func (r *room) warn() {
	type cause struct {
		kind   WarningKind
		detail string
	}
	warnings := map[cause]*Warning{}
	warning := func(kind WarningKind, detail string) *Warning {
		if warnings[cause{kind, detail}] == nil {
			warnings[cause{kind, detail}] = &Warning{}
		}
		return warnings[cause{kind, detail}]
	}

	batches := r.batches()
	warned := map[*pool]bool{}
	for _, batch := range batches {
		explained := map[*pool]bool{}
		misfits := map[*shape]*Warning{}
		for _, n := range batch {
			for _, d := range n.displaced {
				if d.shape.fitsOutside(n.batch) {
					continue
				}
				w := misfits[d.shape]
				if w == nil {
					w = warning(WarningNoNodeFits, r.whyNoFit(d.shape, n.batch))
					misfits[d.shape] = w
					explained[d.shape.pool], explained[r.everywhere] = true, true
				}
				w.Nodes, w.Objects = append(w.Nodes, n.Name), append(w.Objects, drain.RefTo(d.pod))
			}
		}
		for _, s := range r.shortages(batch, explained) {
			w := warning(WarningNotEnoughRoom, "the displaced pods need more than is free on the nodes that they may use: "+s.resources)
			w.Nodes = append(w.Nodes, s.nodes...)
		}
		for p := range explained {
			warned[p] = true
		}
	}
	if checked := slices.Concat(batches...); len(checked) < len(r.nodes) {
		for _, s := range r.shortages(checked, warned) {
			w := warning(WarningNoRoomForAll, "with all checked nodes out at once, the rest lack room for their pods: "+s.resources)
			w.Nodes = append(w.Nodes, s.nodes...)
		}
	}
	for c, w := range warnings {
		r.checker.warn(c.kind, w.Nodes, w.Objects, c.detail)
	}
}

func (r *room) whyNoFit(s *shape, batch int) string {
	if !slices.ContainsFunc(s.pool.nodes, func(n *node) bool { return n.batch != batch }) {
		return "no remaining node is open, Ready, and right for their tolerations and their node and volume affinity"
	}
	var requests []string
	for i, n := range s.requests {
		if n > 0 {
			requests = append(requests, r.dimensions.describe(i, n))
		}
	}
	return "no remaining node that they may use has room for " + strings.Join(requests, ", ")
}

type shortage struct {
	resources string
	nodes     []string
}

// shortages finds the pools that run out with these nodes gone, and adds them
// to explained. It passes over those that are in it.
func (r *room) shortages(out []*node, explained map[*pool]bool) []shortage {
	taken, users := map[*pool]amounts{}, map[*pool][]string{}
	for _, n := range out {
		for _, s := range n.shares {
			taken[s.pool] = s.addTo(taken[s.pool])
			if s.demand != nil {
				users[s.pool] = append(users[s.pool], n.Name)
			}
		}
	}
	var found []shortage
	check := func(p *pool) {
		if explained[p] || p.free.covers(taken[p]) {
			return
		}
		var short []string
		for i, n := range taken[p] {
			if n > p.free[i] {
				short = append(short, string(r.dimensions[i]))
			}
		}
		found = append(found, shortage{strings.Join(short, ", "), users[p]})
		explained[p], explained[r.everywhere] = true, true
	}
	// The fleet as a whole is worth a warning only if no smaller pool has one.
	for p := range users {
		if p != r.everywhere {
			check(p)
		}
	}
	check(r.everywhere)
	return found
}
