package preflight

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
)

// plenty caps one quantity, so that sums over a fleet cannot overflow. It is
// also the room of a node that reports nothing allocatable.
const plenty = 1 << 44

// amounts has one entry for each of a dimensions: millicores for CPU, and whole
// units for the rest.
type amounts []int64

func (a amounts) add(b amounts) {
	for i, n := range b {
		a[i] += n
	}
}

func (a amounts) covers(b amounts) bool {
	for i, n := range b {
		if n > a[i] {
			return false
		}
	}
	return true
}

// dimensions are the resources that any node offers. The first is pods.
type dimensions []corev1.ResourceName

func dimensionsOf(nodes []*node) dimensions {
	names := sets.New[corev1.ResourceName]()
	for _, n := range nodes {
		for name := range n.object.Status.Allocatable {
			names.Insert(name)
		}
	}
	return append(dimensions{corev1.ResourcePods}, sets.List(names.Delete(corev1.ResourcePods))...)
}

func (d dimensions) zero() amounts { return make(amounts, len(d)) }

func (d dimensions) addList(to amounts, list corev1.ResourceList) {
	for name, q := range list {
		i := slices.Index(d, name)
		switch {
		case i < 0 || q.Sign() < 0:
		case q.CmpInt64(plenty) > 0:
			to[i] = plenty
		case name == corev1.ResourceCPU:
			to[i] = min(plenty, to[i]+q.MilliValue())
		default:
			to[i] = min(plenty, to[i]+q.Value())
		}
	}
}

func (d dimensions) allocatable(node *corev1.Node) amounts {
	a := d.zero()
	if len(node.Status.Allocatable) == 0 {
		return slices.Repeat(amounts{plenty}, len(d))
	}
	if _, limited := node.Status.Allocatable[corev1.ResourcePods]; !limited {
		a[0] = plenty
	}
	d.addList(a, node.Status.Allocatable)
	return a
}

// requests overwrites into with what the pod's spec asks for.
func (d dimensions) requests(into amounts, pod *corev1.Pod) {
	clear(into)
	if spec := &pod.Spec; len(spec.InitContainers) == 0 && spec.Resources == nil && spec.Overhead == nil {
		// The helper gives the same, with several maps for each pod.
		for i := range spec.Containers {
			d.addList(into, spec.Containers[i].Resources.Requests)
		}
	} else {
		if spec.Resources != nil && spec.Overhead != nil {
			pod = pod.DeepCopy() // the helper adds to quantities that it shares with the pod
		}
		d.addList(into, resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
	}
	into[0] = 1
}

// describe returns text such as "cpu 500m".
func (d dimensions) describe(i int, n int64) string {
	q := resource.NewQuantity(n, resource.DecimalSI)
	switch name := d[i]; {
	case name == corev1.ResourceCPU:
		q.SetMilli(n)
	case name == corev1.ResourceMemory, name == corev1.ResourceEphemeralStorage, strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
		q.Format = resource.BinarySI
	}
	return string(d[i]) + " " + q.String()
}
