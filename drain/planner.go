package drain

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/drainkit/drainkit/csi"
)

// ErrUnknownNode means that the Snapshot has no such node.
var ErrUnknownNode = errors.New("node not found")

const (
	// soon follows a plan that has actions.
	soon = 100 * time.Millisecond
	// Waits are polled faster while things have just moved.
	fastestPoll = time.Second
	slowestPoll = 10 * time.Second
)

// Plan decides what the drain of a node does next. It is pure.
//
// The caller closes the node first (Cordon.Apply) and reads its pods after
// that. It then stores the plan's Progress if the Revision changed, applies
// the Actions, passes each answer to Progress.Record, and plans again within
// RequeueAfter. Package drainer does all this.
func (p Policy) Plan(snapshot *Snapshot, node string, progress Progress, now time.Time) (Plan, error) {
	if err := p.Validate(); err != nil {
		return Plan{}, err
	}
	pl := &planner{policy: p.withDefaults(), now: now.UTC(), plan: Plan{Node: node}}
	pl.snapshot = snapshot.view(&pl.plan.Unread)
	if err := pl.run(progress); err != nil {
		return Plan{}, err
	}
	return pl.plan, nil
}

// planner holds the working state of one call to Plan.
type planner struct {
	policy   Policy
	snapshot *Snapshot
	now      time.Time
	node     *corev1.Node
	state    state
	plan     Plan

	// pods are all those on the node, and leaving those that keep the drain
	// from finishing.
	pods, leaving []*podEntry
	volumes       volumeState

	unreachable, timedOut, stalled bool
	// moving is set by any wait that is expected to end by itself.
	moving bool
	wake   time.Duration
}

// podEntry is the planner's knowledge of one pod.
type podEntry struct {
	*PodPlan
	key     key
	attempt attempt
	// terminating includes a pod whose eviction was accepted a moment ago.
	terminating bool
	// untouchable is set for a pod that must go and that we may not remove.
	untouchable *Blocker
	budgets     []*policyv1.PodDisruptionBudget
	budgetsRead bool
	services    []csi.Service
	edges       []edge
	cycle       *Blocker
	// visit marks the pod during one walk of the graph.
	visit *podEntry
}

func (pod *podEntry) stay(state PodState, detail string) { pod.State, pod.Detail = state, detail }

func (p *planner) context() Context {
	return Context{Now: p.now, Node: p.node, Snapshot: p.snapshot}
}

func (p *planner) run(progress Progress) error {
	objects, podsRead, err := p.findNode()
	if err != nil {
		return err
	}
	p.state = progress.forNode(p.node).s.clone()
	p.wake = slowestPoll
	if !podsRead {
		p.wait(nil, true, Blocker{
			Reason: ReasonPodsNotRead,
			Chain:  []Cause{{RefTo(p.node), "its pods were not read"}},
			Remedy: "Add the node's pods to the snapshot.",
		})
		p.conclude(false)
		return nil
	}

	p.enter(objects)
	if p.state.Started.IsZero() {
		p.start()
	}
	p.checkDeadline()
	p.checkReachable()
	for _, pod := range p.pods {
		p.judge(pod)
	}
	p.keepNeededPlugins()
	p.leaving = make([]*podEntry, 0, len(p.pods))
	for _, pod := range p.pods {
		if !pod.State.Stays() {
			p.leaving = append(p.leaving, pod)
		}
	}
	if err := p.buildGraph(); err != nil {
		return err
	}
	p.trackVolumes()
	p.checkStall()
	p.move()
	p.conclude(len(p.leaving) == 0 && p.awaitVolumes())
	return nil
}

// findNode makes do with a name if nodes were not read but pods name it.
func (p *planner) findNode() (pods []*corev1.Pod, podsRead bool, err error) {
	name := p.plan.Node
	node, nodeRead := p.snapshot.Node(name)
	if name != "" {
		pods, podsRead = p.snapshot.PodsOn(name)
	}
	if node == nil {
		if nodeRead || len(pods) == 0 {
			return nil, false, fmt.Errorf("%w: %q", ErrUnknownNode, name)
		}
		node = &corev1.Node{}
		node.Name = name
	}
	p.node = node
	return pods, podsRead, nil
}

// enter makes an entry for each pod, and forgets the attempts that are over.
func (p *planner) enter(objects []*corev1.Pod) {
	p.plan.Pods = make([]PodPlan, len(objects))
	p.pods = make([]*podEntry, len(objects))
	entries := make([]podEntry, len(objects))
	attempts := p.state.Attempts
	p.state.Attempts = nil
	for i, obj := range objects {
		p.plan.Pods[i] = PodPlan{Pod: RefTo(obj), Object: obj}
		pod := &entries[i]
		pod.PodPlan = &p.plan.Pods[i]
		pod.key = podKey(pod.Pod)
		pod.terminating = obj.DeletionTimestamp != nil
		if a, ok := attempts[pod.key]; ok {
			pod.attempt = a
			pod.terminating = pod.terminating || a.Answer == answerAccepted && !p.elapsed(a.At, trustAcceptedFor)
			if p.state.Attempts == nil {
				p.state.Attempts = make(map[key]attempt, len(attempts))
			}
			p.state.Attempts[pod.key] = a
		}
		p.pods[i] = pod
	}
}

// elapsed reports whether d has passed since a time, and if not asks for a
// plan at that moment.
func (p *planner) elapsed(since time.Time, d time.Duration) bool {
	passed := p.now.Sub(since)
	if passed >= d && d != Never {
		return true
	}
	if remaining := d - passed; remaining > 0 {
		p.wake = min(p.wake, remaining)
	}
	return false
}

func (p *planner) reached(t time.Time) bool { return p.elapsed(t, 0) }

// wait records a wait on something outside the drain. Every such wait comes
// with its diagnosis, which is reported if it is evident, or once nothing has
// moved for too long. So no drain can stall in silence.
func (p *planner) wait(pod *podEntry, evident bool, b Blocker) {
	if !evident && !p.stalled {
		p.moving = true
	}
	if evident || p.overdue() {
		p.report(pod, b)
	}
}

// overdue reports whether every wait is to be explained.
func (p *planner) overdue() bool { return p.stalled || p.timedOut }

func (p *planner) report(pod *podEntry, b Blocker) {
	if pod != nil {
		pod.State = StateBlocked
		pod.Detail = b.Chain[0].Detail
		if cause := b.Chain[0].Object; cause != pod.Pod {
			pod.Detail = cause.String() + ": " + pod.Detail
		}
		b.Pods = []Ref{pod.Pod}
	}
	p.plan.Blockers = append(p.plan.Blockers, b)
}

func (p *planner) warn(kind WarningKind, object Ref, detail string) {
	p.plan.Warnings = append(p.plan.Warnings, Warning{kind, object, detail})
}

func (p *planner) conclude(drained bool) {
	plan := &p.plan
	plan.RequeueAfter = min(p.wake, max(fastestPoll, p.now.Sub(p.state.Moved)/4))
	if len(plan.Actions) > 0 {
		plan.RequeueAfter = min(plan.RequeueAfter, soon)
	}
	switch {
	case drained:
		plan.Outcome, plan.RequeueAfter = Drained, 0
	case p.timedOut:
		plan.Outcome = TimedOut
		if p.policy.Escalation == NoEscalation || !p.moving && len(plan.Actions) == 0 {
			plan.RequeueAfter = 0
		}
	case p.moving:
		plan.Outcome = Progressing
	default:
		plan.Outcome = Blocked
	}

	if p.state.Finished != drained {
		p.state.Finished = drained
		p.state.revise(p.now)
	}
	p.state.reviseIfDue(p.now)
	plan.Progress = Progress{p.state}
	plan.Blockers = mergeBlockers(plan.Blockers)
	slices.SortFunc(plan.Unread, Query.compare)
}
