package controlplane

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

// NodeOptions describes a node. The zero value is a large one whose pods start and stop at once.
type NodeOptions struct {
	// StartDelay runs from a pod's binding to its being Ready, StopDelay from
	// its deletion to its containers' exit.
	StartDelay, StopDelay time.Duration
	CPU                   string // allocatable; "64" if empty
	Labels                map[string]string
	ProviderID            string
}

// Node is a node that the stand-in kubelet runs.
type Node struct {
	Name string
	f    *Fixture
}

// Node adds a Ready node named "<namespace>-<name>".
func (f *Fixture) Node(name string, opts NodeOptions) *Node {
	f.t.Helper()
	n := &Node{Name: f.Namespace + "-" + name, f: f}
	s := f.plane.standIn
	s.mu.Lock()
	s.kubelets[n.Name] = &kubelet{NodeOptions: opts, pods: map[types.UID]*podState{}}
	s.mu.Unlock()
	f.nodes = append(f.nodes, n)

	labels := map[string]string{FixtureLabel: f.Namespace, corev1.LabelHostname: n.Name}
	maps.Copy(labels, opts.Labels)
	room := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(cmp.Or(opts.CPU, "64")),
		corev1.ResourceMemory: resource.MustParse("256Gi"),
		corev1.ResourcePods:   resource.MustParse("250"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: labels,
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}},
		Spec:   corev1.NodeSpec{ProviderID: opts.ProviderID},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room},
	}
	setNodeCondition(node, corev1.NodeReady, corev1.ConditionTrue, time.Now())
	n.registerDrivers()
	create(f, f.Client.CoreV1().Nodes(), node)
	return n
}

// Get reads the node, and returns nil if it is gone.
func (n *Node) Get() *corev1.Node {
	n.f.t.Helper()
	node, err := n.f.Client.CoreV1().Nodes().Get(n.f.t.Context(), n.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	n.f.must(err)
	return node
}

// Update edits the node's metadata or spec, retrying on conflict.
func (n *Node) Update(edit func(*corev1.Node)) {
	n.f.t.Helper()
	n.update(edit, false)
}

// Kill stops the kubelet. The node has been Ready=Unknown since the given time and
// gets the unreachable NoSchedule taint; its pods and volumes stay as they are.
func (n *Node) Kill(since time.Time) {
	n.f.t.Helper()
	n.f.plane.standIn.configure(n.Name, func(k *kubelet) { k.dead = true })
	n.report(corev1.NodeReady, corev1.ConditionUnknown, since, corev1.TaintNodeUnreachable, true)
}

// Revive undoes Kill.
func (n *Node) Revive() {
	n.f.t.Helper()
	n.report(corev1.NodeReady, corev1.ConditionTrue, time.Now(), corev1.TaintNodeUnreachable, false)
	n.f.plane.standIn.configure(n.Name, func(k *kubelet) { k.dead = false })
}

// SetDiskPressure sets the condition and its taint. While on, the kubelet fails each new pod.
func (n *Node) SetDiskPressure(on bool) {
	n.f.t.Helper()
	n.f.plane.standIn.configure(n.Name, func(k *kubelet) { k.diskPressure = on })
	n.report(corev1.NodeDiskPressure, conditionStatus(on), time.Now(), corev1.TaintNodeDiskPressure, on)
}

// SetDetachError makes each detach from the node fail with message, until it is set to "".
func (n *Node) SetDetachError(message string) {
	n.f.plane.standIn.configure(n.Name, func(k *kubelet) { k.detachError = message })
}

// report sets a condition, and the NoSchedule taint that the node lifecycle controller would.
func (n *Node) report(kind corev1.NodeConditionType, status corev1.ConditionStatus, since time.Time, key string, tainted bool) {
	n.f.t.Helper()
	n.update(func(node *corev1.Node) { setNodeCondition(node, kind, status, since) }, true)
	n.Update(func(node *corev1.Node) {
		taint := corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
		if tainted {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	})
}

func (n *Node) update(edit func(*corev1.Node), status bool) {
	n.f.t.Helper()
	ctx, nodes := n.f.t.Context(), n.f.Client.CoreV1().Nodes()
	write := nodes.Update
	if status {
		write = nodes.UpdateStatus
	}
	n.f.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := nodes.Get(ctx, n.Name, metav1.GetOptions{})
		if err == nil {
			edit(node)
			_, err = write(ctx, node, metav1.UpdateOptions{})
		}
		return err
	}))
}

func setNodeCondition(node *corev1.Node, kind corev1.NodeConditionType, status corev1.ConditionStatus, since time.Time) {
	others := slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
	at := metav1.NewTime(since)
	node.Status.Conditions = append(others, corev1.NodeCondition{Type: kind, Status: status, LastHeartbeatTime: at, LastTransitionTime: at})
}

// registerDrivers writes the CSINode, with each driver of the fixture.
func (n *Node) registerDrivers() {
	n.f.t.Helper()
	ctx, api := n.f.t.Context(), n.f.Client.StorageV1().CSINodes()
	csiNode, err := api.Get(ctx, n.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		csiNode, err = api.Create(ctx, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}, metav1.CreateOptions{})
	}
	n.f.must(err)
	for _, driver := range n.f.drivers[len(csiNode.Spec.Drivers):] {
		csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, storagev1.CSINodeDriver{Name: driver, NodeID: n.Name})
	}
	_, err = api.Update(ctx, csiNode, metav1.UpdateOptions{})
	n.f.must(err)
}
