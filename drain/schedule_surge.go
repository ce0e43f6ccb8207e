package drain

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/internal/podinfo"
)

const (
	// reserveFor is how long a reservation binds other drains. Its own drain
	// acts on it only in the first half, which leaves time for skew and for the request.
	reserveFor = 2 * time.Minute
	// surgeFailure bounds the text that Progress keeps for each failed surge.
	surgeFailure = 200
)

// endSurge puts a pod back if its surge is over, and reports whether it is.
func (s *scheduler) endSurge(pod *resident, lead func(*resident) time.Duration) bool {
	if pod.surge == nil {
		return false
	}
	t, note := pod.surge.ticket, s.progress.Surges[pod.key]
	// The clock does not run while the pod waits for its turn.
	ranOut := !note.Since.IsZero() && (t.released() || pod.attempt.Failures > 0) && s.alarm.elapsed(note.Since, s.policy.Surge.Timeout) || t.released() && s.alarm.reached(t.Until)
	if t.released() && note.Since.IsZero() {
		// Progress was lost, or the ticket is another's, whose clock may be wrong.
		s.noteSurge(pod, surgeNote{Since: s.now})
	}
	if ranOut && note.Failed == "" {
		s.noteSurge(pod, surgeNote{cmp.Or(note.Since, s.now), clip(whyNotReplaced(pod), surgeFailure)})
	}
	if t == nil {
		return false
	}
	if pod.surge.wanted && !ranOut && !s.terms.timedOut && !s.escalationDue(pod, lead) {
		return false
	}
	action, _ := Restore(pod.obj)
	if s.patch(pod, action); !pod.attempt.Restore || pod.attempt.Failures < failingAfter {
		s.restoring = true
	}
	s.released = true
	return true
}

func (s *scheduler) noteSurge(pod *resident, note surgeNote) {
	s.progress.Surges = maps.Clone(s.progress.Surges)
	if s.progress.Surges == nil {
		s.progress.Surges = map[key]surgeNote{}
	}
	s.progress.Surges[pod.key] = note
	s.progress.revise(s.now)
}

// whyNotReplaced is kept in Progress, as the replacement goes when the pod is put back.
func whyNotReplaced(pod *resident) string {
	f, t := pod.surge.fleet, pod.surge.ticket
	switch {
	case pod.attempt.Answer != "":
		return pod.attempt.describe()
	case f == nil:
		return "its Deployment is gone, or was not read"
	case f.replaced(t):
		return "its replacement was available, and it still could not go"
	}
	if replacement := f.laggard(); replacement != nil {
		trouble, _, _ := podinfo.Trouble(replacement)
		if podinfo.Ready(replacement) {
			trouble = "has not been Ready for minReadySeconds"
		}
		return "its replacement " + replacement.Name + " " + trouble
	}
	return "its ReplicaSet made no replacement"
}

// laggard returns the newest pod that is not Ready, or else the newest.
func (f *fleet) laggard() *corev1.Pod {
	var newest *corev1.Pod
	for _, pod := range f.pods {
		if podinfo.Active(pod) && (newest == nil || podinfo.Ready(newest) && !podinfo.Ready(pod) ||
			podinfo.Ready(newest) == podinfo.Ready(pod) && pod.CreationTimestamp.After(newest.CreationTimestamp.Time)) {
			newest = pod
		}
	}
	if newest != nil && podinfo.Ready(newest) && f.deployment.Spec.MinReadySeconds == 0 {
		return nil
	}
	return newest
}

// patch sends one of a surge's writes, with the backoff of any other.
func (s *scheduler) patch(pod *resident, action Action) {
	if action.Kind == ActionRestore && !pod.attempt.Restore {
		// That its eviction fails is no reason to keep it out.
		s.actions, s.moving = append(s.actions, action), true
		s.set(pod, StateWaiting, "it is being put back in its ReplicaSet")
		return
	}
	if s.awaitAnswer(pod) {
		s.actions = append(s.actions, action)
	}
	if pod.attempt.Failures == 0 {
		s.set(pod, StateWaiting, "its replacement starts first")
	}
}

// awaitReplacement surges a pod whose turn has come, and reports whether it has to wait for that.
func (s *scheduler) awaitReplacement(pod *resident) bool {
	if pod.surge == nil || s.terms.timedOut {
		return false
	}
	f, t := pod.surge.fleet, pod.surge.ticket
	if t.released() {
		// A budget takes a moment to count the replacement.
		if c := checkBudget(s.scene, s.terms, pod); (podinfo.Finished(pod.obj) || f.replaced(t)) && !c.closed {
			return false
		}
		s.set(pod, StateWaiting, "its replacement starts first")
		s.await(pod, looms, subject{kind: waitReplacement})
		s.moving = true
		return true
	}
	if s.progress.Surges[pod.key].Failed != "" {
		// The next plan drains it as without surge.
		s.set(pod, StateWaiting, "its surge was given up")
		s.moving, s.alarm.wake = true, min(s.alarm.wake, soon)
		return true
	}
	if s.awaitSurgeTurn(pod) {
		return true
	}
	note, begun := s.progress.Surges[pod.key]
	if !begun {
		s.progress.spend(workloadKey(pod.obj))
	}
	if !begun || pod.attempt.Failures == 0 && s.now.Sub(note.Since) > saveEvery {
		s.noteSurge(pod, surgeNote{Since: s.now})
	}
	s.surging[f] = pod
	// Two drains could each release a pod at once, so with pods on other nodes
	// each first reserves its own, and then looks for the other's.
	shared := slices.ContainsFunc(f.pods, func(p *corev1.Pod) bool { return p.Spec.NodeName != "" && podinfo.Active(p) })
	if shared && (t == nil || t.Until.Sub(s.now) < reserveFor/2) {
		s.patch(pod, reserve(pod.obj, s.now.Add(reserveFor)))
	} else {
		s.patch(pod, release(pod.obj, f.deployment, f.elsewhere, s.now.Add(min(s.policy.Surge.Timeout, longestGrace*time.Second))))
	}
	return true
}

// awaitSurgeTurn keeps a workload to one extra pod, and the cluster to the policy's limit.
func (s *scheduler) awaitSurgeTurn(pod *resident) bool {
	f, own := pod.surge.fleet, pod.surge.ticket
	if other := s.surging[f]; other != nil {
		s.set(pod, StateWaiting, "its Deployment has one extra pod at a time, and "+other.ref.path()+" is first")
		return true
	}
	for _, other := range f.marked {
		t := ticketOf(other)
		if other == pod.obj || !t.released() && (podinfo.Terminating(other) || s.alarm.reached(t.Until) || t.Until.Sub(s.now) > 2*reserveFor) {
			continue
		}
		if own != nil && !t.released() && pod.ref.Name > other.Name || own != nil && t.released() {
			action, _ := Restore(pod.obj)
			s.patch(pod, action)
			return true
		}
		s.set(pod, StateWaiting, "its Deployment has one extra pod at a time, and "+RefTo(other).path()+" is first")
		if other.Spec.NodeName != s.node.Name {
			s.awaitOtherSurge(pod, other, t)
		}
		return true
	}

	// Those of a drain that has died count only until their tickets run out.
	here, elsewhere := len(s.surging), 0
	for _, other := range s.snapshot.released() {
		if t := ticketOf(other); !t.released() || !podinfo.Active(other) {
			continue
		} else if other.Spec.NodeName == s.node.Name {
			here++
		} else if t.Until.After(s.now) && s.endsSoon(t) {
			elsewhere++
		}
	}
	if here+elsewhere < s.policy.Surge.Limit {
		return false
	}
	s.set(pod, StateWaiting, "as many pods are being surged as the policy allows")
	s.moving = s.moving || elsewhere > 0
	return true
}

// endsSoon is false for a ticket from a clock that is far ahead of ours.
func (s *scheduler) endsSoon(t *ticket) bool {
	return t.Until.Sub(s.now)-time.Hour <= s.policy.Surge.Timeout
}

// awaitOtherSurge waits for a surge on another node while that can still end.
func (s *scheduler) awaitOtherSurge(pod *resident, other *corev1.Pod, t *ticket) {
	if s.moving = true; t.released() && (s.alarm.elapsed(t.Until, reserveFor) || !s.endsSoon(t)) {
		s.noteSurge(pod, surgeNote{s.now, clip("pod "+other.Name+" on node "+other.Spec.NodeName+" is still released", surgeFailure)})
	}
}
