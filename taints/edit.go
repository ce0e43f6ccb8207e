package taints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Add returns list with t in it, and never writes to list. A taint with the same
// key and effect is replaced if its value differs. If the value is the same too,
// list itself is returned, so that adding again does not move timeAdded.
func Add(list []corev1.Taint, t corev1.Taint) (out []corev1.Taint, changed bool) {
	i := slices.IndexFunc(list, sameAs(t))
	if i < 0 {
		return append(slices.Clip(list), t), true
	}
	if list[i].Value == t.Value {
		return list, false
	}
	out = slices.Clone(list)
	out[i] = t
	return out, true
}

// Remove returns list without the taint that has t's key and effect, whatever
// its value, and never writes to list. With no such taint it returns list itself.
func Remove(list []corev1.Taint, t corev1.Taint) (out []corev1.Taint, changed bool) {
	if !slices.ContainsFunc(list, sameAs(t)) {
		return list, false
	}
	return slices.DeleteFunc(slices.Clone(list), sameAs(t)), true
}

func sameAs(t corev1.Taint) func(corev1.Taint) bool {
	return func(other corev1.Taint) bool { return other.Key == t.Key && other.Effect == t.Effect }
}
