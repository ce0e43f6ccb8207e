package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/podinfo"
)

// Options say what to check. The zero Options check every node under the zero Policy.
type Options struct {
	// Policy is the one with which the nodes will be drained.
	Policy drain.Policy
	// Nodes names the nodes to check. If it is empty, all are.
	Nodes []string
	// MaxWaveSize, if set, caps the nodes that drain at once.
	MaxWaveSize int
	// IgnoreCapacity is for a fleet that adds nodes as it drains. Waves then
	// leave no room for displaced pods, and nothing warns of that.
	IgnoreCapacity bool
}

// node is the working state of one node of the cluster, checked or not.
type node struct {
	Node
	object   *corev1.Node
	pods     []*corev1.Pod
	progress drain.Progress
	checked  bool
	// stuck is set by any blocker but another drain.
	stuck bool

	draws []draw
	backs []*dependency
	// displaced are the pods whose replacements need another node.
	displaced []displaced
	// free is nil for a node that takes no new pods.
	free   amounts
	shares []share
	// batch numbers the wave, or the blocked node by itself. It is 0 for a node that stays.
	batch int
}

// indexOf searches nodes that are in order of name.
func indexOf(nodes []*node, name string) (int, bool) {
	return slices.BinarySearchFunc(nodes, name, func(n *node, name string) int { return cmp.Compare(n.Name, name) })
}

type checker struct {
	Options
	snapshot *drain.Snapshot
	now      time.Time
	nodes    []*node
	budgets  map[*policyv1.PodDisruptionBudget]*budget
	services map[csi.Service]*dependency
	findings map[rootCause]*Finding
	unread   sets.Set[drain.Kind]
	report   Report
}

// Check needs a Snapshot with every Node and every Pod. It makes each further
// check for which the Snapshot has the objects, and lists the rest in
// Report.Unread. A name in Options.Nodes that is no node is a drain.ErrUnknownNode.
func Check(snapshot *drain.Snapshot, o Options, now time.Time) (Report, error) {
	if err := o.Policy.Validate(); err != nil {
		return Report{}, err
	}
	if o.MaxWaveSize < 0 {
		return Report{}, errors.New("MaxWaveSize is negative")
	}
	// These settle only the order within a node, and cost each plan a cluster-wide list.
	o.Policy.OrderWebhooks, o.Policy.Volumes.Serial = false, false

	c := &checker{Options: o, snapshot: snapshot, now: now, unread: sets.New[drain.Kind](),
		budgets: map[*policyv1.PodDisruptionBudget]*budget{}, services: map[csi.Service]*dependency{}, findings: map[rootCause]*Finding{}}
	if err := c.listNodes(); err != nil {
		return Report{}, err
	}
	var room *room
	if !o.IgnoreCapacity {
		room = newRoom(c)
	}
	// One pass, as in a large fleet fetching a pod from memory costs more than judging it.
	for _, n := range c.nodes {
		n.pods, _ = snapshot.PodsOn(n.Name)
		if err := c.plan(n); err != nil {
			return Report{}, fmt.Errorf("node %s: %w", n.Name, err)
		}
		c.findProviders(n)
		if room != nil {
			room.measure(n)
		}
	}
	c.findWebhooks()
	c.warnOfLastBackends()
	c.warnOfClosedBudgets()
	if room != nil {
		room.sum()
		c.formWaves()
		room.warn()
	} else {
		c.formWaves()
		c.report.NotModelled = []string{"whether the displaced pods fit anywhere"}
	}
	return c.finish(), nil
}

func (c *checker) listNodes() error {
	for _, kind := range []drain.Kind{drain.KindNode, drain.KindPod} {
		if c.snapshot == nil || !c.snapshot.Has(drain.Query{Kind: kind}) {
			return fmt.Errorf("preflight needs every %s of the cluster, and they were not read", kind)
		}
	}
	for _, name := range c.Nodes {
		if found, _ := c.snapshot.Node(name); found == nil {
			return fmt.Errorf("%w: %q", drain.ErrUnknownNode, name)
		}
	}
	wanted := sets.New(c.Nodes...)
	objects, _ := c.snapshot.List(drain.Query{Kind: drain.KindNode})
	for _, obj := range objects {
		n := &node{object: obj.(*corev1.Node)}
		n.Name, n.Cordoned = n.object.Name, n.object.Spec.Unschedulable
		n.checked = len(wanted) == 0 || wanted.Has(n.Name)
		n.progress = c.storedProgress(n)
		if n.Draining = !n.progress.Started().IsZero(); !n.Draining && n.Cordoned {
			pods, _ := c.snapshot.PodsOn(n.Name)
			n.Draining = slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		}
		c.nodes = append(c.nodes, n)
	}
	return nil
}

// plan also covers a node that is not checked but is draining, since the waves
// have to leave room for it.
func (c *checker) plan(n *node) error {
	if !n.checked && !n.Draining {
		return nil
	}
	plan, err := c.Policy.Plan(c.snapshot, n.Name, n.progress, c.now)
	if err != nil {
		return err
	}
	for _, q := range plan.Unread {
		c.unread.Insert(q.Kind)
	}
	if n.checked {
		for _, b := range plan.Blockers {
			c.addFinding(n, b, plan.Pods)
		}
	}
	for i := range plan.Pods {
		if pod := &plan.Pods[i]; !pod.State.Stays() {
			n.Pods++
			if pod.Verdict.Decision != drain.WaitCompleted && !podinfo.Finished(pod.Object) {
				c.drawOnBudgets(n, pod)
				n.displace(pod.Object)
			}
		}
	}
	return nil
}

// storedProgress returns what a drain that is asked for now would go on from.
func (c *checker) storedProgress(n *node) drain.Progress {
	var progress drain.Progress
	data := n.object.Annotations[drain.ProgressAnnotation]
	if data == "" {
		return progress
	}
	if err := progress.UnmarshalJSON([]byte(data)); err != nil {
		if n.checked {
			c.addFinding(n, drain.Blocker{Reason: ReasonProgressUnreadable, Proven: true,
				Chain:  []drain.Cause{{Object: drain.RefTo(n.object), Detail: "its stored drain cannot be read: " + err.Error()}},
				Remedy: "Use the release that wrote it, or remove the annotation " + drain.ProgressAnnotation + "."}, nil)
		}
		return drain.Progress{}
	}
	_, progress = c.Policy.Cordon.Apply(n.object, progress.Resume(c.now))
	return progress
}

func (c *checker) warn(kind WarningKind, nodes []string, objects []drain.Ref, detail string) {
	slices.Sort(nodes)
	slices.SortFunc(objects, drain.Ref.Compare)
	c.report.Warnings = append(c.report.Warnings, Warning{kind, slices.Compact(nodes), objects, detail})
}

func (c *checker) finish() Report {
	r := c.report
	for _, n := range c.nodes {
		if n.checked {
			r.Nodes = append(r.Nodes, n.Node)
		}
	}
	r.Findings = c.sortedFindings()
	slices.SortFunc(r.Warnings, func(a, b Warning) int {
		if order := cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(len(b.Nodes), len(a.Nodes)), cmp.Compare(a.Detail, b.Detail)); order != 0 {
			return order
		}
		return cmp.Or(slices.Compare(a.Nodes, b.Nodes), slices.CompareFunc(a.Objects, b.Objects, drain.Ref.Compare))
	})
	if len(c.unread) > 0 {
		r.Unread = sets.List(c.unread)
	}
	return r
}
