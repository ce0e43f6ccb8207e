package csi

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// amounts holds resources in the scheduler's units: millicores for CPU, and
// whole units, rounded up, for the rest.
type amounts map[corev1.ResourceName]int64

// largestAmount caps one quantity, so that sums over a node cannot overflow.
const largestAmount = 1 << 52

func amountsOf(list corev1.ResourceList) amounts {
	a := make(amounts, len(list)+1)
	for name, quantity := range list {
		scale, perUnit := resource.Scale(0), 1.0
		if name == corev1.ResourceCPU {
			scale, perUnit = resource.Milli, 1000
		}
		a[name] = largestAmount
		if quantity.AsApproximateFloat64()*perUnit < largestAmount {
			a[name] = quantity.ScaledValue(scale)
		}
	}
	return a
}

// requests counts init containers, sidecars, overhead, pod-level requests, a
// resize in progress, and the pod's own slot.
func requests(pod *corev1.Pod) amounts {
	// The helper adds to quantities that it shares with the pod, so it gets a copy.
	if pod.Spec.Resources != nil && pod.Spec.Overhead != nil {
		pod = pod.DeepCopy()
	}
	a := amountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
	a[corev1.ResourcePods] = 1
	return a
}

// list is nil for no amounts.
func (a amounts) list() corev1.ResourceList {
	if len(a) == 0 {
		return nil
	}
	list := make(corev1.ResourceList, len(a))
	for name, n := range a {
		switch {
		case name == corev1.ResourceCPU:
			list[name] = *resource.NewMilliQuantity(n, resource.DecimalSI)
		case name == corev1.ResourceMemory, name == corev1.ResourceEphemeralStorage,
			strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
			list[name] = *resource.NewQuantity(n, resource.BinarySI)
		default:
			list[name] = *resource.NewQuantity(n, resource.DecimalSI)
		}
	}
	return list
}

// overlaps reports whether a holds any of what is missing.
func (a amounts) overlaps(missing amounts) bool {
	for name := range missing {
		if a[name] > 0 {
			return true
		}
	}
	return false
}
