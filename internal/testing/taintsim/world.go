package taintsim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const nodeName = "node"

// world is the true state. Objects in it are replaced, never changed, so that
// caches and past reads can share them.
type world struct {
	rand   *rand.Rand
	stats  *Stats
	now    time.Time
	serial int
	node   *corev1.Node
	pods   []*corev1.Pod
	cache  cache
	oracle oracle

	// Of the current Step: whether calls may go wrong, and its last live reads.
	faulty     bool
	liveNode   *corev1.Node
	liveStarts starts
	livePods   []*corev1.Pod

	transcript []string
	violation  error
}

func newWorld(r *rand.Rand, stats *Stats) *world {
	w := &world{rand: r, stats: stats, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	w.oracle.comparisons = w.oneIn(2)
	w.oracle.nodeCreated()
	w.setNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName, UID: w.uid(nodeName)}})
	for _, name := range podNames {
		w.createPod(name)
	}
	return w
}

func (w *world) Now() time.Time                  { return w.now }
func (w *world) Since(t time.Time) time.Duration { return w.now.Sub(t) }
func (w *world) advance(d time.Duration)         { w.now = w.now.Add(d) }
func (w *world) oneIn(n int) bool                { return w.rand.IntN(n) == 0 }

func pick[T any](w *world, from ...T) T { return from[w.rand.IntN(len(from))] }

func (w *world) logf(format string, args ...any) {
	w.transcript = append(w.transcript, w.now.Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (w *world) violate(kind error, format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
	}
}

func (w *world) uid(name string) types.UID {
	w.serial++
	return types.UID(name + "-" + strconv.Itoa(w.serial))
}

func (w *world) setNode(node *corev1.Node) {
	w.serial++
	node.ResourceVersion = strconv.Itoa(w.serial)
	w.node = node
	w.cache.nodes = append(w.cache.nodes, node)
	w.oracle.nodeChanged(node, w.now)
}

// setPod replaces the pod of that name, or with nil removes it.
func (w *world) setPod(name string, pod *corev1.Pod) {
	w.pods = slices.DeleteFunc(slices.Clone(w.pods), func(p *corev1.Pod) bool { return p.Name == name })
	if pod != nil {
		w.pods = append(w.pods, pod)
	}
	w.cache.pods = append(w.cache.pods, w.pods)
}

func find(pods []*corev1.Pod, name string) *corev1.Pod {
	for _, p := range pods {
		if p.Name == name {
			return p
		}
	}
	return nil
}

var podNames = []string{"p", "q", "r", "s"}

// mutate makes one change that a person or another controller might.
func (w *world) mutate() {
	w.advance(time.Millisecond)
	name := pick(w, podNames...)
	pod := find(w.pods, name)
	switch n := w.rand.IntN(100); {
	case n < 45:
		w.changeTaints()
	case n < 47:
		// As from a backup: the annotations come along.
		node := w.node.DeepCopy()
		node.UID = w.uid(nodeName)
		w.logf("node is replaced")
		w.oracle.nodeCreated()
		w.setNode(node)
	case n < 75 || pod == nil || pod.DeletionTimestamp != nil:
		w.createPod(name)
	case n < 95:
		pod = pod.DeepCopy()
		pod.Spec.Tolerations = w.tolerations()
		w.logf("%s now tolerates %s", pod.UID, describe(pod.Spec.Tolerations))
		w.setPod(name, pod)
	default:
		w.logf("%s is gone", pod.UID)
		w.setPod(name, nil)
	}
}

func (w *world) changeTaints() {
	taint := corev1.Taint{
		Key:    pick(w, "a", "b", "c"),
		Value:  pick(w, "", "", "", "5", "20"),
		Effect: pick[corev1.TaintEffect](w, "NoExecute", "NoExecute", "NoExecute", "NoExecute", "NoSchedule"),
	}
	if w.oneIn(3) {
		taint.TimeAdded = &metav1.Time{Time: w.now.Add(pick(w, 0, 0, -time.Minute, 3*time.Second))}
	}
	node := w.node.DeepCopy()
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == taint.Key && t.Effect == taint.Effect
	})
	if w.oneIn(2) {
		w.logf("taint %s:%s is removed", taint.Key, taint.Effect)
	} else {
		w.logf("taint %s is set, timeAdded %v", taint.ToString(), taint.TimeAdded)
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
	w.setNode(node)
}

func (w *world) createPod(name string) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: w.uid(name), CreationTimestamp: metav1.NewTime(w.now)},
		Spec:       corev1.PodSpec{NodeName: nodeName, Tolerations: w.tolerations()},
	}
	if w.oneIn(2) {
		pod.CreationTimestamp = metav1.NewTime(w.now.Add(-time.Hour))
		pod.Status.Conditions = []corev1.PodCondition{{Type: "PodScheduled", Status: "True", LastTransitionTime: metav1.NewTime(w.now)}}
	}
	w.logf("%s is bound, and tolerates %s", pod.UID, describe(pod.Spec.Tolerations))
	w.setPod(name, pod)
}

func (w *world) tolerations() []corev1.Toleration {
	var list []corev1.Toleration
	for range w.rand.IntN(4) {
		list = append(list, corev1.Toleration{
			Key:      pick(w, "a", "b", "c"),
			Operator: pick[corev1.TolerationOperator](w, "Exists", "Exists", "Exists", "Equal", "", "Lt", "Gt"),
			Value:    pick(w, "", "5", "10", "010"),
			Effect:   pick[corev1.TaintEffect](w, "", "NoExecute", "NoExecute", "NoSchedule"),
		})
	}
	// Most pods tolerate everything for a while, so that countdowns get to run.
	if !w.oneIn(6) {
		list = append(list, corev1.Toleration{Operator: "Exists"})
	}
	for i := range list {
		if !w.oneIn(4) {
			list[i].TolerationSeconds = ptr.To(pick[int64](w, -1, 0, 3, 10, 10, 10, 300, 300, 300, 3600, 3600, 18446744074, math.MaxInt64))
		}
	}
	return list
}

func describe(tolerations []corev1.Toleration) string {
	text := ""
	for _, t := range tolerations {
		seconds := "ever"
		if t.TolerationSeconds != nil {
			seconds = strconv.FormatInt(*t.TolerationSeconds, 10)
		}
		text += fmt.Sprintf("[%q %s %q %s for %s]", t.Key, t.Operator, t.Value, t.Effect, seconds)
	}
	return text
}
