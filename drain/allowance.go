package drain

import (
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// workloadKey goes by name, so that a workload stays one across rollouts,
// CronJob runs and owners that are created again.
func workloadKey(pod *corev1.Pod) key {
	pod = asOwned(pod)
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		if pod.GenerateName != "" {
			return hashKey(pod.Namespace, "", pod.GenerateName)
		}
		return hashKey(pod.Namespace, "", pod.Name)
	}
	name := owner.Name
	switch owner.Kind {
	case "ReplicaSet":
		name = strings.TrimSuffix(name, pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	case "Job":
		// A CronJob appends the minutes since 1970.
		if stem := strings.TrimRight(name, "0123456789"); len(name)-len(stem) >= len("29000000") {
			name = stem
		}
	}
	return hashKey(pod.Namespace, owner.Kind, name)
}

func (s *state) isAdmitted(k key) bool {
	_, found := slices.BinarySearch(s.Pods, k)
	return found
}

// unspent returns what remains of the workloads' own shares, and of the spare.
func (s *state) unspent() (own, spare int) {
	spare = s.Spare
	for _, u := range s.Workloads {
		share := s.PerReplica * u[replicas]
		own += max(0, share-u[admitted])
		spare -= max(0, u[admitted]-share)
	}
	return own, max(0, spare)
}

const keepsReturning = "its workload keeps returning to the node, and its allowance of evictions is spent"

// start admits every pod on the node and fixes the allowance.
func (s *state) start(pods []*resident, allowance Allowance, now time.Time) {
	s.Started, s.PerReplica, s.Spare = now, allowance.PerReplica, allowance.Spare
	s.Pods = make([]key, len(pods))
	s.Workloads = make(map[key]usage, len(pods))
	for i, pod := range pods {
		s.Pods[i] = pod.key
		w := workloadKey(pod.obj)
		u := s.Workloads[w]
		if podinfo.Active(pod.obj) {
			u[replicas]++
		}
		s.Workloads[w] = u
	}
	for w, u := range s.Workloads {
		n := max(1, u[replicas])
		s.Workloads[w] = usage{n, n}
	}
	slices.Sort(s.Pods)
	s.revise(now)
}

func (s *state) hasOwnAllowance(w key) bool {
	return s.Workloads[w][admitted] < s.PerReplica*max(1, s.Workloads[w][replicas])
}

// spend draws on a workload's allowance for a surge.
func (s *state) spend(w key) {
	s.Workloads = maps.Clone(s.Workloads)
	u := s.Workloads[w]
	u[admitted]++
	s.Workloads[w] = u
}

// ledger admits the pods that arrive during a drain.
type ledger struct {
	*state
	scene *scene
	// present counts each workload's replicas on the node, once a pod needs the spare.
	present map[key]int
	spare   int
}

// admit reports whether the drain may act on a pod or wait for it, and draws
// on the allowance for one that it has not seen before.
func (l *ledger) admit(pod *resident) bool {
	at, found := slices.BinarySearch(l.Pods, pod.key)
	if found {
		return true
	}
	w := workloadKey(pod.obj)
	u := l.Workloads[w]
	if u[admitted] >= l.PerReplica*u[replicas] && !l.drawOnSpare(w) {
		return false
	}
	u[admitted]++
	if l.Workloads == nil {
		l.Workloads = map[key]usage{}
	}
	l.Workloads[w] = u
	l.Pods = slices.Insert(l.Pods, at, pod.key)
	l.revise(l.scene.now)
	return true
}

// drawOnSpare serves only a workload that is new, or has more replicas here than it had.
func (l *ledger) drawOnSpare(w key) bool {
	if l.present == nil {
		l.present = map[key]int{}
		for _, pod := range l.scene.pods {
			if podinfo.Active(pod) {
				l.present[workloadKey(pod)]++
			}
		}
		_, l.spare = l.unspent()
	}
	if l.spare == 0 || l.Workloads[w][admitted] >= l.PerReplica*max(1, l.present[w]) {
		return false
	}
	l.spare--
	return true
}
