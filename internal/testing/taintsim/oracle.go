package taintsim

import (
	"maps"
	"math"
	"regexp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// instant is milliseconds since 1970. A float cannot overflow, and is exact
// over the model's range.
type instant float64

const (
	never  instant = math.MaxFloat64
	always instant = -never
)

func instantOf(t time.Time) instant { return instant(t.UnixMilli()) }

// starts holds a time for each "key=value" of a NoExecute taint with no timeAdded.
type starts map[string]instant

// oracle never looks at the evictor's state. It brackets when the clock of a
// taint with no timeAdded may start, from what happened in the model.
type oracle struct {
	comparisons bool
	// notBefore is when the taint was added. A gap that no live read showed does
	// not count, since nobody can know of it.
	notBefore starts
	// unwritten holds the old starts of taints whose gap a live read showed, until
	// the evictor has been able to write that down. A restart brings them back.
	unwritten starts
	// notAfter is the end of the first good Step since the taint was added.
	notAfter starts
}

func unstamped(node *corev1.Node) map[string]bool {
	ids := map[string]bool{}
	for _, t := range node.Spec.Taints {
		if t.Effect == "NoExecute" && t.TimeAdded == nil {
			ids[t.Key+"="+t.Value] = true
		}
	}
	return ids
}

func (o *oracle) nodeCreated() { o.notBefore, o.unwritten, o.notAfter = starts{}, starts{}, starts{} }

func (o *oracle) nodeChanged(node *corev1.Node, now time.Time) {
	present := unstamped(node)
	maps.DeleteFunc(o.notAfter, func(id string, _ instant) bool { return !present[id] })
	for id := range present {
		if _, ok := o.notBefore[id]; !ok {
			o.notBefore[id] = instantOf(now)
		}
		if _, ok := o.notAfter[id]; !ok {
			o.notAfter[id] = never
		}
	}
}

func (o *oracle) nodeReadLive(node *corev1.Node) {
	present := unstamped(node)
	for id, at := range o.notBefore {
		if !present[id] {
			delete(o.notBefore, id)
			if _, ok := o.unwritten[id]; !ok {
				o.unwritten[id] = at
			}
		}
	}
}

func (o *oracle) stateWritten() { clear(o.unwritten) }

func (o *oracle) restarted() { maps.Copy(o.notBefore, o.unwritten) }

func (o *oracle) goodStepEnded(now time.Time) {
	maps.DeleteFunc(o.notBefore, func(id string, _ instant) bool { _, present := o.notAfter[id]; return !present })
	o.stateWritten()
	for id, at := range o.notAfter {
		o.notAfter[id] = min(at, instantOf(now))
	}
}

// deadline applies the documented rules in the plainest way.
func (o *oracle) deadline(pod *corev1.Pod, node *corev1.Node, seen starts) instant {
	bound := instantOf(pod.CreationTimestamp.Time)
	for _, c := range pod.Status.Conditions {
		if c.Type == "PodScheduled" {
			bound = instantOf(c.LastTransitionTime.Time)
		}
	}
	deadline := never
	for _, taint := range node.Spec.Taints {
		if taint.Effect != "NoExecute" {
			continue
		}
		start := seen[taint.Key+"="+taint.Value]
		if taint.TimeAdded != nil {
			start = instantOf(taint.TimeAdded.Time)
		}
		seconds := 0.0
		for i := len(pod.Spec.Tolerations) - 1; i >= 0; i-- {
			if t := pod.Spec.Tolerations[i]; o.matches(t, taint) {
				seconds = math.Inf(1)
				if t.TolerationSeconds != nil {
					seconds = float64(*t.TolerationSeconds)
				}
			}
		}
		if seconds <= 0 {
			return always
		}
		deadline = min(deadline, max(start, bound)+instant(seconds*1000))
	}
	if deadline >= instantOf(time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)) {
		return never
	}
	return deadline
}

var number = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)

func (o *oracle) matches(t corev1.Toleration, taint corev1.Taint) bool {
	numeric := o.comparisons && number.MatchString(t.Value) && number.MatchString(taint.Value)
	limit, _ := strconv.ParseFloat(t.Value, 64)
	value, _ := strconv.ParseFloat(taint.Value, 64)
	byOperator := map[corev1.TolerationOperator]bool{
		"":       t.Value == taint.Value,
		"Equal":  t.Value == taint.Value,
		"Exists": true,
		"Lt":     numeric && value < limit,
		"Gt":     numeric && value > limit,
	}
	return byOperator[t.Operator] && (t.Key == "" || t.Key == taint.Key) && (t.Effect == "" || t.Effect == "NoExecute")
}
