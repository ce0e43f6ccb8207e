package taints

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// k8s.io/api v0.34 has no constants for these operators.
const (
	operatorLt corev1.TolerationOperator = "Lt"
	operatorGt corev1.TolerationOperator = "Gt"
)

// Matcher matches tolerations to taints. The zero value knows the operators
// Equal and Exists; an operator that it does not know matches nothing.
type Matcher struct {
	// ComparisonOperators adds Lt and Gt, which match a taint whose value is less
	// or greater than the toleration's. Set it when the cluster has the feature
	// gate TaintTolerationComparisonOperators on.
	ComparisonOperators bool
}

// tolerates reports whether toleration matches taint, for however long.
func (m Matcher) tolerates(toleration corev1.Toleration, taint corev1.Taint) bool {
	anyKey, anyEffect := toleration.Key == "", toleration.Effect == ""
	if (!anyKey && toleration.Key != taint.Key) || (!anyEffect && toleration.Effect != taint.Effect) {
		return false
	}
	switch toleration.Operator {
	case corev1.TolerationOpExists:
		return true
	case corev1.TolerationOpEqual, "":
		return toleration.Value == taint.Value
	case operatorLt:
		return m.ComparisonOperators && less(taint.Value, toleration.Value)
	case operatorGt:
		return m.ComparisonOperators && less(toleration.Value, taint.Value)
	default:
		return false
	}
}

// Match returns the first toleration that matches taint. That one sets how
// long the taint is tolerated, even if a later one is more generous.
func (m Matcher) Match(tolerations []corev1.Toleration, taint corev1.Taint) (corev1.Toleration, bool) {
	i := slices.IndexFunc(tolerations, func(t corev1.Toleration) bool { return m.tolerates(t, taint) })
	if i < 0 {
		return corev1.Toleration{}, false
	}
	return tolerations[i], true
}

// Tolerates reports whether toleration matches taint, with Lt and Gt off.
func Tolerates(toleration corev1.Toleration, taint corev1.Taint) bool {
	return Matcher{}.tolerates(toleration, taint)
}

// Tolerated reports whether any of tolerations matches taint, with Lt and Gt off.
func Tolerated(tolerations []corev1.Toleration, taint corev1.Taint) bool {
	_, ok := Matcher{}.Match(tolerations, taint)
	return ok
}

func less(a, b string) bool {
	x, xOK := canonicalInt(a)
	y, yOK := canonicalInt(b)
	return xOK && yOK && x < y
}

// canonicalInt refuses "+1", "01" and "-0", as Kubernetes does.
func canonicalInt(s string) (int64, bool) {
	n, err := strconv.ParseInt(s, 10, 64)
	return n, err == nil && strconv.FormatInt(n, 10) == s
}
