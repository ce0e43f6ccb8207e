package taints

import "slices"

// ChangeKind says what happened to a pod's deadline.
type ChangeKind string

const (
	// Scheduled means that a pod with no deadline has one now.
	Scheduled ChangeKind = "Scheduled"
	// Moved means that the deadline is earlier or later than it was.
	Moved ChangeKind = "Moved"
	// Cancelled means that the deadline is gone, or that the pod left before it.
	Cancelled ChangeKind = "Cancelled"
)

// Change is a difference between two plans for one pod.
type Change struct {
	Kind ChangeKind
	// Old and New both name the pod. One that a plan lacks counts as Never there.
	Old, New Decision
}

// Changes returns what was scheduled, moved or cancelled since an earlier plan,
// in pod order. It is no change for a deadline to arrive, or for a pod that was
// due to leave. Changes are for reporting: act on the decisions.
func (p Plan) Changes(since Plan) []Change {
	old := make(map[PodRef]Decision, len(since.Pods))
	for _, d := range since.Pods {
		old[d.Pod] = d
	}
	var changes []Change
	for _, d := range p.Pods {
		was := old[d.Pod]
		was.Pod = d.Pod
		delete(old, d.Pod)
		if kind, ok := changeOf(was, d); ok {
			changes = append(changes, Change{Kind: kind, Old: was, New: d})
		}
	}
	for pod, was := range old {
		if was.Pending() && was.When == Later {
			changes = append(changes, Change{Kind: Cancelled, Old: was, New: Decision{Pod: pod}})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return a.New.Pod.compare(b.New.Pod) })
	return changes
}

func changeOf(was, is Decision) (ChangeKind, bool) {
	switch {
	case !was.Pending():
		return Scheduled, is.Pending()
	case is.Terminating:
		return Cancelled, was.When == Later
	case is.When == Never:
		return Cancelled, true
	default:
		stillDue := was.When == Now && is.When == Now
		return Moved, !stillDue && !was.At.Equal(is.At)
	}
}
