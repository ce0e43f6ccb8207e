package drain

import (
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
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
	// workloads are those whose pods the budget selects. It is asked once they are read.
	workloads func() []runtime.Object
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
	m := &membership{read: true, workloads: sync.OnceValue(func() []runtime.Object {
		return data.index(budget.Namespace).workloads().matching(selector)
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
		} else if !hasSize(owner) {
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
	s.Has(Query{Kind: KindJob, Namespace: budget.Namespace})
	known = known && !slices.ContainsFunc(m.workloads(), isRunningJob)
	n = m.bare + m.replicas()
	// More pods than that means a selector on labels that no template has.
	return max(n, m.live), known && n >= m.live
}

func scaledKinds() []Kind { return []Kind{KindReplicaSet, KindStatefulSet} }

// workloadsRead asks for the kinds that have a size, and returns those that were read.
func (s *Snapshot) workloadsRead(namespace string) []Kind {
	return slices.DeleteFunc(scaledKinds(), func(kind Kind) bool { return !s.Has(Query{Kind: kind, Namespace: namespace}) })
}

// hasSize reports whether the number of pods that an owner wants can be read.
func hasSize(owner *metav1.OwnerReference) bool {
	return owner.APIVersion == "apps/v1" && slices.Contains(scaledKinds(), Kind(owner.Kind))
}

func isRunningJob(obj runtime.Object) bool {
	job, ok := obj.(*batchv1.Job)
	return ok && !slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	})
}

// replicas sums the sizes of the budget's workloads.
func (m *membership) replicas() (n int) {
	for i := 0; m.read && i < len(m.workloads()); i++ {
		switch w := m.workloads()[i].(type) {
		case *appsv1.ReplicaSet:
			n += int(ptr.Deref(w.Spec.Replicas, 1))
		case *appsv1.StatefulSet:
			n += int(ptr.Deref(w.Spec.Replicas, 1))
		}
	}
	return n
}

func budgetKey(budget *policyv1.PodDisruptionBudget) key {
	return hashKey(budget.Namespace, budget.Name)
}

// noteMixed remembers that a budget has lost a pod whose return no workload's size shows.
func (s *state) noteMixed(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod, now time.Time) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if k := budgetKey(budget); owner != nil && !hasSize(owner) && !slices.Contains(s.Mixed, k) {
		s.Mixed = append(slices.Clip(s.Mixed), k)
		s.revise(now)
	}
}
