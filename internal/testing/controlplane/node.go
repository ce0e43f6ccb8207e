package controlplane

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/util/retry"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

// OldKubelet is a [NodeOptions.KubeletVersion] that ends pods in the order before 1.27.
const OldKubelet = "v1.26.15"

// NodeOptions describes a node. The zero value is a large one whose pods start and stop at once.
type NodeOptions struct {
	// Hollow runs the real kubelet's code in place of the stand-in. A test that
	// sets it must have "Hollow" in its name, so that runs on older servers skip it.
	Hollow bool
	// StatusPeriod is how often a hollow kubelet reports the node's status, with
	// volumesInUse: a second if zero, where a real one takes ten.
	StatusPeriod time.Duration
	// KubeletVersion is what the stand-in reports, the API server's if empty. Before
	// v1.27, a pod's phase turns terminal only once its volumes are unmounted.
	KubeletVersion string
	// StartDelay, on the stand-in, runs from a pod's binding to its being Ready.
	// StopDelay runs from a pod's deletion to its containers' exit.
	StartDelay, StopDelay time.Duration
	CPU                   string // allocatable; "64" if empty
	Labels                map[string]string
	Taints                []corev1.Taint
	ProviderID            string
}

// Node is a node that the stand-in or a hollow kubelet runs.
type Node struct {
	Name string
	f    *Fixture
	k    *kubelet
	dir  string // a hollow kubelet's
}

// Node adds a Ready node named "<namespace>-<name>".
func (f *Fixture) Node(name string, opts NodeOptions) *Node {
	f.t.Helper()
	if opts.Hollow && (opts.KubeletVersion != "" || opts.StartDelay != 0) {
		f.t.Fatal("KubeletVersion and StartDelay are for the stand-in, not for a hollow kubelet")
	}
	opts.KubeletVersion = cmp.Or(opts.KubeletVersion, f.plane.version)
	cpu := resource.MustParse(cmp.Or(opts.CPU, "64"))
	n := &Node{Name: f.Namespace + "-" + name, f: f}
	n.k = &kubelet{
		NodeOptions: opts, pods: map[types.UID]*podState{},
		oldOrder: version.MustParseGeneric(opts.KubeletVersion).LessThan(version.MajorMinor(1, 27)),
		settings: hollow.Settings{
			Node: n.Name, MilliCPU: cpu.MilliValue(), StatusPeriod: cmp.Or(opts.StatusPeriod, time.Second), StopDelay: opts.StopDelay,
			Unpullable: map[string]bool{}, Podless: map[string]bool{}, Stopped: map[string]bool{}, Crashing: map[string]bool{},
		},
	}
	s := f.plane.standIn
	s.mu.Lock()
	s.kubelets[n.Name] = n.k
	s.mu.Unlock()
	f.nodes = append(f.nodes, n)

	labels := map[string]string{FixtureLabel: f.Namespace, corev1.LabelHostname: n.Name}
	maps.Copy(labels, opts.Labels)
	room := corev1.ResourceList{
		corev1.ResourceCPU:    cpu,
		corev1.ResourceMemory: resource.MustParse("256Gi"),
		corev1.ResourcePods:   resource.MustParse("250"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: labels,
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}},
		Spec:   corev1.NodeSpec{ProviderID: opts.ProviderID, Taints: opts.Taints},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room, NodeInfo: corev1.NodeSystemInfo{KubeletVersion: opts.KubeletVersion}},
	}
	if opts.Hollow {
		// A kubelet that finds its node there does not taint it as uninitialized.
		node.Status = corev1.NodeStatus{}
		create(f, f.Client.CoreV1().Nodes(), node)
		n.startHollow()
		return n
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
	n.f.plane.procs.signal(n.Name, syscall.SIGSTOP)
	n.report(corev1.NodeReady, corev1.ConditionUnknown, since, corev1.TaintNodeUnreachable, true)
}

// Revive undoes Kill.
func (n *Node) Revive() {
	n.f.t.Helper()
	n.report(corev1.NodeReady, corev1.ConditionTrue, time.Now(), corev1.TaintNodeUnreachable, false)
	n.f.plane.standIn.configure(n.Name, func(k *kubelet) { k.dead = false })
	n.f.plane.procs.signal(n.Name, syscall.SIGCONT)
}

// SetDiskPressure returns once the condition and its taint are as asked. While on, the kubelet
// fails each new pod. A hollow one takes up to 20 s to notice, and also evicts running
// pods, one by one. It spares only those with a critical priority: see [Critical].
func (n *Node) SetDiskPressure(on bool) {
	n.f.t.Helper()
	n.set(func(s *hollow.Settings) { s.DiskFull = on })
	if n.k.Hollow {
		n.await(corev1.NodeDiskPressure, conditionStatus(on))
		n.taint(corev1.TaintNodeDiskPressure, on)
		return
	}
	n.report(corev1.NodeDiskPressure, conditionStatus(on), time.Now(), corev1.TaintNodeDiskPressure, on)
}

// SetPullError keeps the main container of app's pods from starting on this node. Such a pod is
// Pending with its volumes mounted. Containers that run already go on.
func (n *Node) SetPullError(app string, on bool) {
	n.f.t.Helper()
	n.set(func(s *hollow.Settings) { s.Unpullable[imageOf(app)] = on })
}

// PluginState is the health of a driver's node plugin.
type PluginState int

const (
	// PluginHealthy serves while its pod runs, or always if the driver needs no pod.
	PluginHealthy PluginState = iota
	// PluginStopped does not serve and is not registered, but its pod stays Ready.
	PluginStopped
	// PluginCrashing exits as soon as it starts, so its pod is in CrashLoopBackOff.
	PluginCrashing
)

// SetPlugin changes a driver's plugin on this node, and does not wait for the effect.
func (n *Node) SetPlugin(driver string, state PluginState) {
	n.f.t.Helper()
	n.set(func(s *hollow.Settings) {
		s.Stopped[driver], s.Crashing[driver] = state == PluginStopped, state == PluginCrashing
	})
}

// set changes the machine under either kubelet.
func (n *Node) set(change func(*hollow.Settings)) {
	n.f.t.Helper()
	var err error
	n.f.plane.standIn.configure(n.Name, func(k *kubelet) {
		if change(&k.settings); k.Hollow {
			err = writeSettings(n.dir, k.settings)
		}
	})
	n.f.must(err)
}

func (n *Node) await(kind corev1.NodeConditionType, status corev1.ConditionStatus) {
	n.f.t.Helper()
	n.f.Eventually(fmt.Sprintf("node %s has %s=%s", n.Name, kind, status), func() bool {
		return slices.ContainsFunc(n.Get().Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind && c.Status == status })
	})
}

// SetDetachError makes each detach from the node fail with message, until it is set to "".
func (n *Node) SetDetachError(message string) {
	n.f.plane.standIn.configure(n.Name, func(k *kubelet) { k.detachError = message })
}

// report sets a condition, and the NoSchedule taint that the node lifecycle controller would.
func (n *Node) report(kind corev1.NodeConditionType, status corev1.ConditionStatus, since time.Time, key string, tainted bool) {
	n.f.t.Helper()
	n.update(func(node *corev1.Node) { setNodeCondition(node, kind, status, since) }, true)
	n.taint(key, tainted)
}

func (n *Node) taint(key string, tainted bool) {
	n.f.t.Helper()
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

// registerDrivers tells the node of each driver of the fixture. The stand-in's CSINode lists them all.
func (n *Node) registerDrivers() {
	n.f.t.Helper()
	n.set(func(s *hollow.Settings) {
		for _, driver := range n.f.drivers {
			s.Podless[driver] = !n.f.plane.standIn.drivers[driver].NeedsPlugin
		}
	})
	if n.k.Hollow {
		return
	}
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
