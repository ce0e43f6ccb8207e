package preflight

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/nodeinfo"
	"github.com/drainkit/drainkit/internal/podinfo"
)

// fleet is what no rehearsal changes. A world holds the rest, by id.
type fleet struct {
	// sites are the nodes, and after them their successors.
	sites      []*node
	pods       []*pod
	dimensions dimensions
	pools      *pools
	rules      *rules
	// cordon has the taints by which a drain closes a node.
	cordon    []corev1.Taint
	templates map[drain.Ref]template
	// unplaced counts the pods whose pool was not worked out.
	unplaced int
}

// node is one node of the cluster, checked or not, or the successor of one.
type node struct {
	Node
	id       int32
	object   *corev1.Node
	progress drain.Progress
	checked  bool
	// stuck is set by any blocker but another drain.
	stuck bool
	// alone is set if it shares its wave with no other.
	alone bool

	allocatable amounts
	// taints are those that keep pods off, but for a cordon's.
	taints []corev1.Taint
	// before is its state now, and after its state once its wave is over.
	before, after state
	successor     *node
	scopes        []*scope

	// pods are those that are on it now.
	pods  []*pod
	backs []*dependency
	// leaving has the budgets of its terminating pods.
	leaving []*budget
}

// pod is a pod that holds room or wants some, and each replacement of it.
type pod struct {
	id     int32
	object *corev1.Pod
	// home is nil for a pod that has no node.
	home *node
	// holds is what it takes of its home, and asks what it will take of another node.
	holds, asks amounts
	ports       []corev1.ContainerPort
	backs       []*dependency
	*relations

	// goes is set if a drain of its node makes it leave.
	goes bool
	// pool is nil if nothing will place it or a replacement.
	pool *pool
	// local is set if a volume ties it to its host.
	local bool
	// surges is set if its replacement is to run before it goes.
	surges bool
	// budget is what its eviction has to pass, if anything.
	budget *budget
	// healthy is set if it counts for its budget while it has a node. A pod that
	// is not Ready now is not expected to be on another node.
	healthy bool
}

// layOut numbers the nodes and settles what becomes of each.
func (c *checker) layOut() {
	if !c.Policy.Cordon.TaintOnly {
		c.cordon = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}
	}
	if t := c.Policy.Cordon.Taint; t != nil {
		c.cordon = append(c.cordon, *t)
	}
	c.sites, c.dimensions, c.templates = slices.Clone(c.nodes), dimensionsOf(c.nodes), map[drain.Ref]template{}
	for _, n := range c.nodes {
		marked, down := n.Cordoned, nodeinfo.Down(n.object)
		for _, t := range n.object.Spec.Taints {
			if slices.ContainsFunc(c.cordon, func(mark corev1.Taint) bool { return mark.MatchTaint(&t) }) {
				marked = true
			} else if t.Effect != corev1.TaintEffectPreferNoSchedule {
				n.taints = append(n.taints, t)
			}
		}
		n.allocatable, n.before = c.dimensions.allocatable(n.object), open
		if marked || down || n.Draining {
			n.before = closed
		}
		switch {
		case c.Afterwards != NodesReturn:
			n.after = absent
		case down || marked && !n.Draining: // a drain lifts only its own cordon
			n.after = closed
		default:
			n.after = open
		}
		if n.checked && c.Afterwards == NodesReplaced {
			n.successor = successorOf(n)
			c.sites = append(c.sites, n.successor)
		}
	}
	for i, n := range c.sites {
		n.id = int32(i)
	}
	c.pools, c.rules = newPools(c.sites), newRules(c)
}

// successorOf changes each label that names the host, and drops the taints that tell of its condition.
func successorOf(n *node) *node {
	s := &node{Node: Node{Name: n.Name + " (new)"}, allocatable: n.allocatable}
	s.object = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: maps.Clone(n.object.Labels)}}
	for key, value := range n.object.Labels {
		if key == corev1.LabelHostname || value == n.Name {
			s.object.Labels[key] = s.Name
		}
	}
	s.taints = slices.DeleteFunc(slices.Clone(n.taints), func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	return s
}

// addPod returns nil for a pod that has given up its room, or is about to.
func (c *checker) addPod(n *node, object *corev1.Pod) *pod {
	if !podinfo.Active(object) {
		return nil
	}
	p := &pod{id: int32(len(c.pods)), object: object, home: n, ports: hostPorts(object), healthy: n == nil || podinfo.Ready(object)}
	p.holds = c.dimensions.requests(object, resizing(object))
	p.asks, c.pods = p.holds, append(c.pods, p)
	if n != nil {
		n.pods = append(n.pods, p)
	}
	c.rules.addAntiAffinity(p)
	return p
}

// displace notes that a pod has to go, and where a replacement may run if one is due.
func (c *checker) displace(p *pod, evicted bool) {
	p.goes = true
	owner := metav1.GetControllerOfNoCopy(p.object)
	if owner == nil || !evicted {
		return
	}
	t := c.templateOf(p.object.Namespace, owner)
	if t.pinned || podinfo.DaemonSet(p.object) != nil {
		p.goes = false // its replacement comes straight back
		return
	}
	p.goes = slices.ContainsFunc(c.cordon, func(mark corev1.Taint) bool { return !tolerates(p.object.Spec.Tolerations, mark) })
	if resizing(p.object) {
		p.asks = c.dimensions.requests(p.object, false)
	}
	// A resize leaves the template alone, and admission adds to it. Either may be the larger.
	if !p.asks.covers(t.requests) {
		p.asks = slices.Clone(p.asks)
		for i, n := range t.requests {
			p.asks[i] = max(p.asks[i], n)
		}
	}
	c.constrain(p)
}

func (c *checker) constrain(p *pod) {
	own, volumes := nodeAffinityOf(p.object), c.volumeAffinityOf(p.object)
	var exact bool
	if p.pool, exact = c.pools.poolFor(p.object.Spec.Tolerations, append(slices.Clip(own), volumes...)); !exact {
		c.unplaced++
	}
	p.local = p.home != nil && slices.ContainsFunc(volumes, p.home.isNamedBy)
	c.rules.addAffinity(p)
	c.rules.addSpread(p, own)
}

// isNamedBy reports whether each term asks for this host and no other.
func (n *node) isNamedBy(selector *corev1.NodeSelector) bool {
	return !slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool {
			return e.Operator == corev1.NodeSelectorOpIn && len(e.Values) == 1 && (e.Key == corev1.LabelHostname || e.Values[0] == n.Name)
		})
	})
}

// addPendingPods takes in the pods that have no node. They compete for room, and refill their budgets.
func (c *checker) addPendingPods() {
	objects, _ := c.snapshot.List(drain.Query{Kind: drain.KindPod, Unscheduled: true})
	for _, obj := range objects {
		p := c.addPod(nil, obj.(*corev1.Pod))
		if p == nil {
			continue
		}
		if p.budget = c.budgetOf(p.object); p.budget != nil {
			p.budget.members, p.budget.pending = append(p.budget.members, p), p.budget.pending+1
		}
		if len(p.object.Spec.SchedulingGates) == 0 && c.dimensions.offer(p.object) {
			c.constrain(p)
			p.goes = podinfo.DaemonSet(p.object) == nil
		}
	}
}

// template is what an owner's template says that its pods may not show.
type template struct {
	requests amounts
	// pinned is set if it names the node, which bypasses the scheduler.
	pinned bool
}

func (c *checker) templateOf(namespace string, owner *metav1.OwnerReference) template {
	ref := drain.Ref{Kind: drain.Kind(owner.Kind), Namespace: namespace, Name: owner.Name}
	if owner.APIVersion != "apps/v1" || ref.Kind != drain.KindReplicaSet && ref.Kind != drain.KindStatefulSet {
		return template{}
	}
	t, known := c.templates[ref]
	if known {
		return t
	}
	objects, _ := c.snapshot.List(drain.Query{Kind: ref.Kind, Namespace: namespace, Name: ref.Name})
	for _, obj := range objects {
		var made corev1.Pod
		switch workload := obj.(type) {
		case *appsv1.ReplicaSet:
			made.Spec = workload.Spec.Template.Spec
		case *appsv1.StatefulSet:
			made.Spec = workload.Spec.Template.Spec
		}
		t = template{c.dimensions.requests(&made, false), made.Spec.NodeName != ""}
	}
	c.templates[ref] = t
	return t
}
