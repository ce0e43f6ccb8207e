package drain

import (
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/pdb"
	"github.com/drainkit/drainkit/internal/podinfo"
)

// membership sums up the pods that a budget selects, on all nodes.
type membership struct {
	read                                  bool
	unschedulable, unhealthy, terminating []*corev1.Pod
	// live counts the pods that have not finished and are not terminating. Of
	// those, bare have no controller and foreign one whose size we cannot read.
	live, bare, foreign int
	// owners are the kinds that own the rest.
	owners []Kind
	// replicas sums the sizes of the workloads whose pods the budget selects.
	replicas func() int
}

func (s *Snapshot) members(budget *policyv1.PodDisruptionBudget) *membership {
	cache := &s.data.index(budget.Namespace).members
	if m, ok := cache.Load(budget); ok {
		return m.(*membership)
	}
	selector := pdb.Selector(budget)
	q := Query{Kind: KindPod, Namespace: budget.Namespace, Labels: selector.String()}
	if !s.Has(q) {
		return &membership{}
	}
	data := s.data
	m := &membership{read: true, replicas: sync.OnceValue(func() int {
		return countReplicas(data.index(budget.Namespace).workloads().matching(selector))
	})}
	pods, _ := list[*corev1.Pod](s, q)
	for _, pod := range pods {
		if podinfo.Finished(pod) {
			continue
		}
		if pod.DeletionTimestamp != nil {
			m.terminating = append(m.terminating, pod)
			continue
		}
		m.live++
		if owner := metav1.GetControllerOfNoCopy(pod); owner == nil {
			m.bare++
		} else if owner.APIVersion != "apps/v1" || owner.Kind != string(KindReplicaSet) && owner.Kind != string(KindStatefulSet) {
			m.foreign++
		} else if !slices.Contains(m.owners, Kind(owner.Kind)) {
			m.owners = append(m.owners, Kind(owner.Kind))
		}
		if unschedulable(pod) {
			m.unschedulable = append(m.unschedulable, pod)
		} else if !podinfo.Ready(pod) {
			m.unhealthy = append(m.unhealthy, pod)
		}
	}
	cache.Store(budget, m)
	return m
}

// intended returns how many pods a budget will select once its workloads have
// caught up. The budget's own count misses a pod that is gone and not yet replaced.
func (s *Snapshot) intended(budget *policyv1.PodDisruptionBudget, m *membership) (n int, known bool) {
	if !m.read || m.foreign > 0 {
		return 0, false
	}
	// A file cannot show that a kind has no objects, so only the members' own are required.
	read := s.workloadsRead(budget.Namespace)
	known = !slices.ContainsFunc(m.owners, func(kind Kind) bool { return !slices.Contains(read, kind) })
	n = m.bare + m.replicas()
	// More pods than that means a selector on labels that no template has.
	return max(n, m.live), known && n >= m.live
}

func scaledKinds() []Kind { return []Kind{KindReplicaSet, KindStatefulSet} }

// workloadsRead asks for the kinds that have a size, and returns those that were read.
func (s *Snapshot) workloadsRead(namespace string) []Kind {
	return slices.DeleteFunc(scaledKinds(), func(kind Kind) bool { return !s.Has(Query{Kind: kind, Namespace: namespace}) })
}

func countReplicas(workloads []runtime.Object) (n int) {
	for _, obj := range workloads {
		switch w := obj.(type) {
		case *appsv1.ReplicaSet:
			n += int(ptr.Deref(w.Spec.Replicas, 1))
		case *appsv1.StatefulSet:
			n += int(ptr.Deref(w.Spec.Replicas, 1))
		}
	}
	return n
}
