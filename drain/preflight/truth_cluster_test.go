//go:build controlplane

package preflight_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain/preflight"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// liveCluster is a small random cluster on the control plane.
type liveCluster struct {
	*cp.Fixture
	t       *testing.T
	rng     *rand.Rand
	nodes   map[string]*cp.Node
	shapes  map[string]cp.NodeOptions
	names   []string
	options preflight.Options
	// replicas is the sum over its workloads.
	replicas int
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func (c *liveCluster) addNode(name string, shape cp.NodeOptions) {
	n := c.Node(name, shape)
	c.nodes[n.Name], c.shapes[n.Name], c.names = n, shape, append(c.names, n.Name)
}

// newLiveCluster has 3 to 5 nodes and 2 to 4 workloads, which the real scheduler has placed.
func newLiveCluster(t *testing.T, plane *cp.Plane, seed uint64) *liveCluster {
	rng := rand.New(rand.NewPCG(seed, 0))
	c := &liveCluster{Fixture: plane.Fixture(t), t: t, rng: rng, nodes: map[string]*cp.Node{}, shapes: map[string]cp.NodeOptions{}}
	zones := 2 + rng.IntN(2)
	for i := range 3 + rng.IntN(3) {
		shape := cp.NodeOptions{CPU: oneOf(rng, "2", "3", "4", "4"), Labels: map[string]string{zone: fmt.Sprint("z", i%zones)}}
		if rng.IntN(8) == 0 {
			shape.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
		}
		c.addNode(fmt.Sprint("n", i), shape)
	}
	apps := 2 + rng.IntN(3)
	for i := range apps {
		c.addWorkload(i)
	}

	// This plane has no node lifecycle controller to add the taint of a cordon.
	c.options.Policy.Cordon.Taint = &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	c.options.Afterwards = oneOf(rng, preflight.NodesReturn, preflight.NodesReturn, preflight.NodesRemoved, preflight.NodesReplaced)
	c.options.Nodes = slices.Clone(c.names)
	if c.options.Afterwards == preflight.NodesRemoved || rng.IntN(4) == 0 {
		rng.Shuffle(len(c.names), func(i, j int) { c.options.Nodes[i], c.options.Nodes[j] = c.options.Nodes[j], c.options.Nodes[i] })
		c.options.Nodes = c.options.Nodes[:1+rng.IntN(len(c.names)-1)]
	}
	return c
}

func (c *liveCluster) addWorkload(i int) {
	rng, name := c.rng, fmt.Sprint("app", i)
	replicas := 2 + rng.IntN(3)
	c.replicas += replicas
	edits := []edit{cpu(oneOf(rng, "100m", "250m", "500m", "500m", "1", "1500m"))}
	if rng.IntN(3) == 0 {
		edits = append(edits, func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: "Exists"}} })
	}
	other, volumeKey := fmt.Sprint("app", rng.IntN(i+1)), ""
	switch rng.IntN(12) {
	case 0, 1:
		edits = append(edits, avoids(name, host))
	case 2:
		edits = append(edits, avoids(other, oneOf(rng, host, host, zone)))
	case 3:
		edits = append(edits, needs(other, oneOf(rng, host, zone)))
	case 4, 5:
		policy := oneOf(rng, corev1.NodeInclusionPolicyIgnore, corev1.NodeInclusionPolicyHonor)
		edits = append(edits, spreads(name, oneOf(rng, host, zone), func(s *corev1.TopologySpreadConstraint) { s.NodeTaintsPolicy = &policy }))
	case 6:
		edits = append(edits, listens(corev1.ContainerPort{HostPort: 80}))
	case 7:
		edits = append(edits, affinity(requiring(zone, oneOf[corev1.NodeSelectorOperator](rng, "In", "NotIn"), "z0")))
	case 8, 9:
		volumeKey = oneOf(rng, host, zone)
	}
	template := c.Template(name, func(t *corev1.PodTemplateSpec) {
		pod := &corev1.Pod{Spec: t.Spec}
		for _, e := range edits {
			e(pod)
		}
		t.Spec = pod.Spec
	})

	ctx, apps, object := c.t.Context(), c.Client.AppsV1(), metav1.ObjectMeta{Name: name}
	if volumeKey == "" {
		must(apps.ReplicaSets(c.Namespace).Create(ctx, &appsv1.ReplicaSet{ObjectMeta: object,
			Spec: appsv1.ReplicaSetSpec{Replicas: ptr.To(int32(replicas)), Selector: selecting(name), Template: template}}, metav1.CreateOptions{}))(c.t)
	} else {
		var claim corev1.PersistentVolumeClaim
		for j := range replicas {
			claim = c.addVolume(fmt.Sprintf("data-%s-%d", name, j), volumeKey)
		}
		claim.Name, claim.Spec.VolumeName = "data", ""
		must(apps.StatefulSets(c.Namespace).Create(ctx, &appsv1.StatefulSet{ObjectMeta: object,
			Spec: appsv1.StatefulSetSpec{Replicas: ptr.To(int32(replicas)), Selector: selecting(name), Template: template,
				PodManagementPolicy: appsv1.ParallelPodManagement, VolumeClaimTemplates: []corev1.PersistentVolumeClaim{claim}}}, metav1.CreateOptions{}))(c.t)
	}
	if rng.IntN(5) > 0 {
		// Each allows an eviction when all is well, so only placement can make it hold.
		spec := oneOf(rng, cp.MaxUnavailable("1"), cp.MaxUnavailable("1"), cp.MaxUnavailable("50%"), cp.MinAvailable(fmt.Sprint(replicas-1)))
		spec.Selector = selecting(name)
		must(c.Client.PolicyV1().PodDisruptionBudgets(c.Namespace).Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: object, Spec: spec}, metav1.CreateOptions{}))(c.t)
	}
}

// addVolume binds a claim to a volume on the host, or in the zone, of a random node.
func (c *liveCluster) addVolume(name, key string) corev1.PersistentVolumeClaim {
	ctx, core, place := c.t.Context(), c.Client.CoreV1(), oneOf(c.rng, c.names...)
	if key == zone {
		place = c.shapes[place].Labels[zone]
	}
	size, modes := corev1.ResourceList{"storage": resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	must(core.PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: c.Volume(name), Labels: map[string]string{cp.FixtureLabel: c.Namespace}},
		Spec: corev1.PersistentVolumeSpec{Capacity: size, AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: c.Namespace, Name: name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/data"}},
			NodeAffinity:           &corev1.VolumeNodeAffinity{Required: requiring(key, "In", place)}}}, metav1.CreateOptions{}))(c.t)
	claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{AccessModes: modes, VolumeName: c.Volume(name), Resources: corev1.VolumeResourceRequirements{Requests: size}}}
	must(core.PersistentVolumeClaims(c.Namespace).Create(ctx, &claim, metav1.CreateOptions{}))(c.t)
	c.Eventually(name+" is bound", func() bool {
		return must(core.PersistentVolumeClaims(c.Namespace).Get(ctx, name, metav1.GetOptions{}))(c.t).Status.Phase == corev1.ClaimBound
	})
	return claim
}

// meetFate does to a drained node what the options say.
func (c *liveCluster) meetFate(name string) {
	if c.options.Afterwards == preflight.NodesReturn {
		c.nodes[name].Update(func(n *corev1.Node) { n.Spec.Unschedulable, n.Spec.Taints = false, c.shapes[name].Taints })
		return
	}
	if err := c.Client.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}); err != nil {
		c.t.Fatal(err)
	}
	if c.options.Afterwards == preflight.NodesReplaced {
		c.addNode(strings.TrimPrefix(name, c.Namespace+"-")+"-new", c.shapes[name])
	}
}
