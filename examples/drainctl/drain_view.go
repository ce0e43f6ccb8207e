package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

// drainView turns the events of one drain into lines, each said once.
type drainView struct {
	screen   *screen
	out, err io.Writer
	started  time.Time
	said     sets.Set[string]
	// The screen reads these two on its own goroutine.
	latest atomic.Pointer[drain.Plan]
	gone   atomic.Int64
}

func newDrainView(stdout, stderr io.Writer) *drainView {
	return (&screen{out: stdout}).view(stdout, stderr)
}

func (s *screen) view(stdout, stderr io.Writer) *drainView {
	return &drainView{screen: s, out: s.above(stdout), err: s.above(stderr), started: time.Now(), said: sets.New[string]()}
}

// isNew reports whether key is seen for the first time.
func (v *drainView) isNew(key ...string) bool {
	joined := strings.Join(key, "\x00")
	defer v.said.Insert(joined)
	return !v.said.Has(joined)
}

func (v *drainView) show(e drainer.Event) {
	pod, verb := escape(refPath(e.Action.Pod)), "evicting"
	switch e.Action.Kind {
	case drain.ActionDelete:
		verb = "deleting"
	case drain.ActionRelease:
		verb = "starting a replacement for"
	case drain.ActionRestore:
		verb = "putting back"
	case drain.ActionReserve:
		verb = "reserving the surge of"
	}
	switch e.Kind {
	case drainer.Cordoned:
		fmt.Fprintf(v.out, "node/%s cordoned\n", escape(e.Node))
	case drainer.Accepted:
		fmt.Fprintf(v.out, "%s pod %s\n", verb, pod)
	case drainer.Rejected:
		// These two mean that the pod has gone already.
		if !apierrors.IsNotFound(e.Err) && !apierrors.IsConflict(e.Err) && v.isNew(pod, e.Err.Error()) {
			fmt.Fprintf(v.out, "pod %s not removed yet: %s\n", pod, serverAnswer(e.Err))
		}
	case drainer.ReadSkipped:
		if v.isNew("skipped", string(e.Query.Kind)) {
			fmt.Fprintf(v.err, "Warning: not checking %s: %s\n", uncheckedFor(e.Query.Kind), escape(e.Err.Error()))
		}
	case drainer.Restarted:
		fmt.Fprintf(v.err, "Warning: %s; starting again\n", escape(e.Err.Error()))
	case drainer.ProgressLost:
		if v.isNew("lost") {
			fmt.Fprintf(v.err, "Warning: something removes the annotation %s; going on from memory\n", drain.ProgressAnnotation)
		}
	case drainer.Retrying:
		if v.isNew(e.Err.Error()) {
			fmt.Fprintf(v.err, "Warning: %s\n", escape(e.Err.Error()))
		}
	case drainer.Planned:
		v.showPlan(*e.Plan)
	}
}

// serverAnswer is the server's own message, without the call that drew it.
func serverAnswer(err error) string {
	var status apierrors.APIStatus
	if errors.As(err, &status) && status.Status().Message != "" {
		return escape(status.Status().Message)
	}
	return escape(err.Error())
}

func (v *drainView) showPlan(plan drain.Plan) {
	if before := v.latest.Swap(&plan); before != nil {
		present := sets.New[drain.Ref]()
		for _, p := range plan.Pods {
			present.Insert(p.Pod)
		}
		for _, p := range before.Pods {
			if !p.State.Stays() && !present.Has(p.Pod) {
				v.gone.Add(1)
				fmt.Fprintf(v.out, "pod %s gone\n", escape(refPath(p.Pod)))
			}
		}
	}
	v.listWarnings(plan)
	for _, p := range plan.Pods {
		if p.NoSurge != "" && p.Object.Labels["pod-template-hash"] != "" && v.isNew("no surge", p.Pod.String()) {
			fmt.Fprintf(v.out, "pod %s is not surged: %s\n", escape(refPath(p.Pod)), escape(p.NoSurge))
		}
	}
	if plan.Final() {
		return // the summary follows at once
	}
	for _, volume := range plan.Volumes {
		if !volume.Left && v.isNew("volume", volume.Name) {
			fmt.Fprintln(v.out, volumeLine(volume))
		}
	}
	writeBlockers(v.out, slices.DeleteFunc(slices.Clone(plan.Blockers), func(b drain.Blocker) bool {
		return !v.isNew(string(b.Reason), certainty(b), b.Chain[0].Object.String(), b.Chain[len(b.Chain)-1].Object.String())
	}))
	v.screen.redraw()
}

func (v *drainView) listWarnings(plan drain.Plan) {
	for _, w := range plan.Warnings {
		if v.isNew(string(w.Kind), w.Object.String()) {
			fmt.Fprintln(v.err, warningLine(w))
		}
	}
}

func podLine(p drain.PodPlan) string {
	line := "pod " + refPath(p.Pod) + " " + strings.ToLower(string(p.State))
	why := p.Detail
	if p.State == drain.StateSkipped {
		why = cmp.Or(why, p.Verdict.Reason)
	}
	if why != "" {
		line += ": " + why
	}
	return escape(line)
}

func (v *drainView) listStaying(plan drain.Plan) {
	for _, p := range plan.Pods {
		if p.State.Stays() {
			fmt.Fprintln(v.out, podLine(p))
		}
	}
}

// summarize lists all that is still on the node, and why.
func (v *drainView) summarize(plan drain.Plan) {
	if plan.Outcome != drain.Drained {
		fmt.Fprintf(v.out, "\nStill on node %s:\n", escape(plan.Node))
	}
	v.listStaying(plan)
	waiting := map[string][]drain.Ref{}
	for _, p := range plan.Pods {
		if p.State == drain.StateWaiting {
			waiting[p.Detail] = append(waiting[p.Detail], p.Pod)
		}
	}
	for _, p := range plan.Pods {
		switch alike := waiting[p.Detail]; {
		case p.State.Stays():
		case p.State != drain.StateWaiting || len(alike) == 1:
			fmt.Fprintln(v.out, podLine(p))
		case alike[0] == p.Pod:
			fmt.Fprintln(v.out, escape("pods "+someRefs(alike)+" waiting: "+p.Detail))
		}
	}
	for _, volume := range plan.Volumes {
		fmt.Fprintln(v.out, volumeLine(volume))
	}
	v.listWarnings(plan)
	writeBlockers(v.out, plan.Blockers)
}

// status is the live part of a terminal, in at most rows lines. With 0 it is only the node's own line.
func (v *drainView) status(rows int) []string {
	plan := v.latest.Load()
	if plan == nil {
		return nil
	}
	var lines []string
	for _, state := range []drain.PodState{drain.StateBlocked, drain.StateAwaited, drain.StateEvicting, drain.StateTerminating, drain.StateWaiting} {
		for _, p := range plan.Pods {
			if p.State == state {
				lines = append(lines, "  "+podLine(p))
			}
		}
	}
	head := fmt.Sprintf("%s %s: %d gone, %d to go, %v elapsed", escape(plan.Node), plan.Outcome, v.gone.Load(), len(lines), time.Since(v.started).Round(time.Second))
	if !plan.Deadline.IsZero() {
		head += fmt.Sprintf(", %v left", max(0, time.Until(plan.Deadline)).Round(time.Second))
	}
	if rows == 0 {
		return []string{head}
	}
	for _, volume := range plan.Volumes {
		lines = append(lines, "  "+volumeLine(volume))
	}
	if shown := rows - 2; len(lines) > shown+1 {
		lines = append(lines[:shown], fmt.Sprintf("  and %d more", len(lines)-shown))
	}
	return append([]string{head}, lines...)
}
