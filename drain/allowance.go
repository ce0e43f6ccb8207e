package drain

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// workloadKey goes by name, so that a workload stays one across rollouts,
// CronJob runs and owners that are created again.
func workloadKey(pod *corev1.Pod) key {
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

func isReplica(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !isFinished(pod) }

// start admits every pod on the node and fixes the allowance.
func (p *planner) start() {
	s := &p.state
	s.Started = p.now
	s.PerReplica, s.Spare = p.policy.Allowance.PerReplica, p.policy.Allowance.Spare
	s.Pods = make([]key, 0, len(p.pods))
	s.Workloads = make(map[key]usage, len(p.pods))
	for _, pod := range p.pods {
		s.Pods = append(s.Pods, pod.key)
		w := workloadKey(pod.Object)
		u := s.Workloads[w]
		if isReplica(pod.Object) {
			u[replicas]++
		}
		s.Workloads[w] = u
	}
	for w, u := range s.Workloads {
		n := max(1, u[replicas])
		s.Workloads[w] = usage{n, n}
	}
	slices.Sort(s.Pods)
	s.revise(p.now)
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

// admit reports whether the drain may act on a pod or wait for it, and draws
// on the allowance for one that it has not seen before.
func (p *planner) admit(pod *podEntry) bool {
	s := &p.state
	at, found := slices.BinarySearch(s.Pods, pod.key)
	if found {
		return true
	}
	w := workloadKey(pod.Object)
	u := s.Workloads[w]
	if u[admitted] >= s.PerReplica*u[replicas] {
		// Only a workload that is new, or has more replicas here than it had,
		// may draw on the spare.
		present := 0
		for _, other := range p.pods {
			if isReplica(other.Object) && workloadKey(other.Object) == w {
				present++
			}
		}
		if _, spare := s.unspent(); spare == 0 || u[admitted] >= s.PerReplica*max(1, present) {
			return false
		}
	}
	u[admitted]++
	if s.Workloads == nil {
		s.Workloads = map[key]usage{}
	}
	s.Workloads[w] = u
	s.Pods = slices.Insert(s.Pods, at, pod.key)
	s.revise(p.now)
	return true
}

// leaveReturning handles a pod that is beyond the allowance.
func (p *planner) leaveReturning(pod *podEntry) {
	const detail = "its workload keeps returning to the node, and its allowance of evictions is spent"
	if !p.policy.Allowance.Block {
		pod.stay(StateLeft, detail)
		return
	}
	_, spare := p.state.unspent()
	pod.untouchable = &Blocker{
		Reason: ReasonReturning,
		// While any spare is left, the arrival of another replica may admit it.
		Proven: spare == 0 && pod.Object.DeletionTimestamp == nil,
		Chain:  []Cause{{pod.Pod, detail}},
		Remedy: "Stop the workload from tolerating the cordon or setting nodeName and delete the pod, or skip it with a filter.",
	}
}
