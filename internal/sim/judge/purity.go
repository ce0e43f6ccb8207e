package judge

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

var decisions = []drain.Decision{drain.NoOpinion, drain.Evict, drain.WaitCompleted, drain.Skip, drain.Refuse}

// probe is one call of a filter, kept to be made again.
type probe struct {
	filter  int
	pod     *corev1.Pod
	ctx     drain.Context
	verdict drain.Verdict
}

// purity is what the check of the filters' contract remembers.
type purity struct {
	probed map[*corev1.Pod]bool
	probes []probe
	// served is every object that the runner was given, and copies what each was then.
	served []runtime.Object
	copies map[runtime.Object]runtime.Object
}

func (t *trial) keepCopies(objects []runtime.Object) {
	if !t.subject.CheckPurity {
		return
	}
	if t.copies == nil {
		t.copies = map[runtime.Object]runtime.Object{}
	}
	for _, obj := range objects {
		if t.copies[obj] == nil {
			t.served, t.copies[obj] = append(t.served, obj), obj.DeepCopyObject()
		}
	}
}

// probeFilters shows each version of a pod to every filter twice, on a copy.
func (t *trial) probeFilters() {
	if !t.subject.CheckPurity {
		return
	}
	if t.probed == nil {
		t.probed = map[*corev1.Pod]bool{}
	}
	pods := t.PodsOn(worlds.Node)
	fresh := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return t.probed[pod] })
	if len(fresh) == 0 {
		return
	}
	ctx := (&view{Cluster: t.Cluster, t: t}).context()
	ctx.Node = ctx.Node.DeepCopy()
	for _, pod := range fresh {
		t.probed[pod] = true
		shown := pod.DeepCopy()
		for i, filter := range t.policy.Filters {
			p := probe{i, shown, ctx, filter.Filter(shown, ctx)}
			if !reflect.DeepEqual(shown, pod) {
				t.fail(Pure, "Filters[%d] changes pod %s", i, pod.Name)
			}
			if !slices.Contains(decisions, p.verdict.Decision) {
				t.fail(Pure, "Filters[%d] gives pod %s the unknown decision %q", i, pod.Name, p.verdict.Decision)
			}
			t.repeat(p)
			t.probes = append(t.probes, p)
		}
	}
	if test := t.policy.Unreachable.Since; test != nil {
		since, down := test(ctx.Node)
		if sinceAgain, downAgain := test(ctx.Node); down != downAgain || down && !since.Equal(sinceAgain) {
			t.fail(Pure, "Unreachable.Since gives two answers for the same node")
		}
	}
	if !reflect.DeepEqual(ctx.Node, t.node()) {
		t.fail(Pure, "a filter changes the node")
	}
	for i, source := range t.policy.Dependencies {
		first, second := source.Dependencies(slices.Clone(pods), ctx), source.Dependencies(slices.Clone(pods), ctx)
		if len(first) != len(second) || slices.ContainsFunc(first, func(d drain.Dependency) bool { return !slices.Contains(second, d) }) {
			t.fail(Pure, "Dependencies[%d] gives two answers for the same pods", i)
		}
	}
}

func (t *trial) repeat(p probe) {
	if again := t.policy.Filters[p.filter].Filter(p.pod, p.ctx); again != p.verdict {
		t.fail(Pure, "Filters[%d] is impure: for the same pod %s and Context it gives %+v and then %+v", p.filter, p.pod.Name, p.verdict, again)
	}
}

// replayOnOtherClock may run on a goroutine of its own.
func (t *trial) replayOnOtherClock() {
	defer t.catchPanic()
	for _, p := range t.probes {
		if again := t.policy.Filters[p.filter].Filter(p.pod, p.ctx); again != p.verdict {
			t.fail(Pure, "Filters[%d] is impure, and may read the wall clock instead of Context.Now: for the same pod %s and Context it gives %+v, and %+v when time.Now differs",
				p.filter, p.pod.Name, p.verdict, again)
		}
	}
}

func (t *trial) catchPanic() {
	if r := recover(); r != nil {
		t.fail(Pure, "the policy panics: %v", r)
	}
}

// checkReplay ends a run. It finds filters that remember, and changed inputs.
func (t *trial) checkReplay() {
	for _, p := range slices.Backward(t.probes) {
		t.repeat(p)
	}
	if t.subject.OtherClocks != nil && t.report.Violation == nil {
		t.subject.OtherClocks(t.replayOnOtherClock)
	}
	for _, obj := range t.served {
		if !reflect.DeepEqual(obj, t.copies[obj]) {
			t.fail(Pure, "the policy changes %s", drain.RefTo(obj))
		}
	}
}
