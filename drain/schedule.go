package drain

import (
	"fmt"
	"time"
)

// How long past its grace period a pod may linger before it is a blocker.
const (
	finalizerPatience   = 5 * time.Second
	terminationPatience = time.Minute
)

// agenda is the value of schedule: what to do now, and what the rest waits for.
type agenda struct {
	actions []Action
	waits   []wait
	// standings has an entry for each pod. Those of pods that stay are empty.
	standings []standing
	// moving is set by what cannot have stalled: a first attempt, or a grace period.
	moving, stalled bool
	// released is set while a pod has to be put back, and restoring while that is expected to work.
	released, restoring bool
	progress            state
	alarm               alarm
}

type standing struct {
	state          PodState
	detail, budget string
}

// scheduler fills in an agenda from the values of the earlier stages.
type scheduler struct {
	*scene
	*agenda
	verdicts *verdicts
	terms    terms
	graph    *graph
	volumes  *volumes
	// surging holds the pod of each Deployment whose surge this plan begins.
	surging map[*fleet]*resident
}

// schedule decides, for each pod that has to go, whether it goes now or what it waits for.
func schedule(in *scene, v *verdicts, g *graph, t *volumes) *agenda {
	s := &scheduler{in, &agenda{standings: make([]standing, len(v.pods)), stalled: t.stalled, progress: t.progress, alarm: in.newAlarm()}, v, v.terms, g, t, map[*fleet]*resident{}}
	gate, hold := int32(OrderLast), false
	for _, pod := range v.leaving {
		if hold = hold || pod.barred == waitRefusal && in.policy.HoldOnRefusal; pod.barred == noWait {
			gate = min(gate, g.of(pod).order)
		}
	}
	leads := newLeads(v, g)

	ready := make([]*resident, 0, len(v.leaving))
	for _, pod := range v.pods {
		switch place := g.of(pod); {
		case s.endSurge(pod, leads) || pod.stays != "":
		case pod.barred != noWait:
			s.await(pod, holds, subject{kind: pod.barred})
		case !hold && s.escalate(pod, leads):
		case t.trapped[pod] != nil:
			s.await(pod, holds, subject{kind: waitDeadlock, deadlock: t.trapped[pod]})
		case pod.terminating:
			s.awaitTermination(pod)
		case pod.verdict.Decision == WaitCompleted:
			s.awaitCompletion(pod, !hold && place.order == gate || place.awaited || v.terms.timedOut)
		case place.cycle != nil:
			s.await(pod, holds, subject{kind: waitCycle, cycle: place.cycle})
		case hold:
			s.queue(pod, "another pod is refused")
		case len(place.edges) > 0:
			s.queue(pod, "it waits for "+place.edges[0].on.ref.path()+": "+place.edges[0].reason)
		case place.peer != nil:
			s.await(pod, holds, subject{kind: waitPeer, peer: place.peer})
			s.queue(pod, "it waits for "+place.peer.on.path()+" on node "+place.peer.node.Name+": "+place.peer.reason)
		case place.order > gate:
			s.queue(pod, fmt.Sprintf("pods of order %d go first", gate))
		case t.unmounting[pod] != nil:
			s.await(pod, holds, subject{kind: waitUnmount, other: t.unmounting[pod]})
			s.queue(pod, "it waits for "+t.unmounting[pod].ref.path()+", which may still have a volume mounted")
		case !s.awaitVolume(pod) && !s.awaitPlugin(pod, holds) && !s.awaitReplacement(pod):
			ready = append(ready, pod)
		}
	}
	s.evict(ready)
	for i := 0; i < len(t.pending) && len(v.leaving) == 0; i++ {
		s.await(nil, holds, t.detachOf(&t.pending[i]))
	}
	return s.agenda
}

func (a *agenda) await(pod *resident, stake stake, what subject) {
	if a.waits == nil {
		a.waits = make([]wait, 0, len(a.standings))
	}
	a.waits = append(a.waits, wait{what, pod, stake})
}

func (a *agenda) set(pod *resident, state PodState, detail string) {
	a.standings[pod.index].state, a.standings[pod.index].detail = state, detail
}

// queue makes a pod wait for its turn, and foresees what will block it then.
func (s *scheduler) queue(pod *resident, detail string) {
	s.set(pod, StateWaiting, detail)
	s.awaitPlugin(pod, looms)
	s.foreseeBudget(pod)
}

func (s *scheduler) foreseeBudget(pod *resident) {
	if c := checkBudget(s.scene, s.terms, pod); c.closed && pod.surge == nil {
		s.standings[pod.index].budget = c.first.Name
		s.await(pod, looms, c.subject())
	}
}

// awaitPlugin reports whether the pod would stop and not unmount, while its replacement waits for that.
func (s *scheduler) awaitPlugin(pod *resident, stake stake) bool {
	outage, trap := s.volumes.outageOf(s.scene, pod.obj)
	if !trap || s.policy.Waive.ProviderOrder {
		return false
	}
	s.await(pod, stake, subject{kind: waitPlugin, outage: outage})
	if stake == holds {
		s.set(pod, StateWaiting, "it could not unmount its volume: "+clip(outage.String(), maxAnswerText))
		s.foreseeBudget(pod)
	}
	return true
}

// awaitVolume reports whether a volume holds the pod.
func (s *scheduler) awaitVolume(pod *resident) bool {
	what, held := s.volumes.holding(pod)
	if !held {
		return false
	}
	s.await(pod, holds, what)
	if what.kind == waitReattach {
		s.queue(pod, "volume "+volumeName(*what.volume)+" has to attach to another node first")
	} else {
		s.queue(pod, "volume "+volumeName(*what.volume)+" has to detach first")
	}
	return true
}

func (s *scheduler) awaitCompletion(pod *resident, next bool) {
	s.set(pod, StateAwaited, "")
	stake := idles
	if next {
		stake = holds
	}
	s.await(pod, stake, subject{kind: waitCompletion})
}

func (s *scheduler) awaitTermination(pod *resident) {
	s.set(pod, StateTerminating, "")
	if pod.obj.DeletionTimestamp == nil {
		// The eviction was accepted a moment ago.
		if s.moving = s.moving || !s.stalled; s.stalled {
			s.await(pod, idles, subject{kind: waitAnswer})
		}
		return
	}
	overdue := subject{kind: waitTermination, since: dueToGo(pod.obj)}
	overdue.outage, _ = s.volumes.outageOf(s.scene, pod.obj)
	if s.alarm.elapsed(overdue.since, finalizerPatience) {
		s.await(pod, holds, overdue)
		return
	}
	s.moving = true
	switch end := pod.obj.DeletionTimestamp.Time; {
	case s.terms.timedOut && !overdue.since.After(s.now):
		s.await(pod, idles, overdue)
	case end.After(s.now) && hasLongGrace(s.scene, pod.obj):
		s.set(pod, StateTerminating, graceEnds(pod.obj))
		s.await(pod, idles, subject{kind: waitGrace})
	}
}
