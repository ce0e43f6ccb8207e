package csi_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
)

const (
	worlds         = 3000
	pluginPriority = 1000
	// unread stands for the driver of a claim that was not read.
	unread = "?"
)

type dice struct{ *rand.Rand }

func newDice(seed uint64) dice  { return dice{rand.New(rand.NewPCG(seed, 0))} }
func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// size is millicores, bytes and pod slots.
type size [3]int

func (s size) String() string { return fmt.Sprintf("cpu=%dm memory=%d", s[0], s[1]) }

func (s size) overlaps(o size) bool { return min(s[0], o[0])+min(s[1], o[1])+min(s[2], o[2]) > 0 }

// fact is what the generator knows of a pod, so the oracles need not read API objects.
type fact struct {
	pod      *corev1.Pod
	size     size
	priority int
	// start is 0 for a pod that has not started.
	start  int
	budget int // index into world.budgets, or -1
	driver string

	bare, comesBack, unready, pending, finished bool
	// serves makes it the node plugin of the driver share.
	serves                                     bool
	terminating, preempted, stopped, finalized bool
}

type budgetFact struct {
	room int
	// spares lets unready pods go for free, and doubled has a second budget select the same pods.
	lags, spares, doubled bool
}

// world is a nearly full node, on which a plugin of the driver disk waits.
type world struct {
	state   csi.NodeState
	plugin  *corev1.Pod
	facts   []fact
	budgets [2]budgetFact
	want    size
	// total is the node's size, less the room that is kept for other nominated pods.
	total                           size
	nominated, waits, guessed, down bool
}

func newWorld(seed uint64) world {
	d := newDice(seed)
	w := world{want: size{100 * d.IntN(14), 100 * d.IntN(14), 1}, guessed: d.oneIn(16), down: d.oneIn(24)}
	for i := range 2 + d.IntN(9) {
		f := d.fact(i)
		for r := range f.size {
			if !f.finished {
				w.total[r] += f.size[r]
			}
		}
		w.facts, w.state.Pods = append(w.facts, f), append(w.state.Pods, f.pod)
	}
	w.total = size{w.total[0] + 100*d.IntN(3), w.total[1] + 100*d.IntN(3), w.total[2] + d.IntN(2)}
	w.state.Node = node(fmt.Sprintf("%v pods=%d", w.total, w.total[2]))
	// On such a kubelet, every victim keeps its room until it is unmounted.
	w.state.Node.Status.NodeInfo.KubeletVersion = "v1.26.15"
	if status := pick(d, corev1.ConditionFalse, corev1.ConditionUnknown); w.down {
		w.state.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status}}
	} else if d.oneIn(2) {
		w.state.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeDiskPressure, Status: status}, {Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	w.addPlugin(d)
	w.addBystanders(d)
	w.addBudgets(d)
	return w
}

func (d dice) fact(i int) fact {
	f := fact{size: size{100 * d.IntN(7), 100 * d.IntN(7), 1}, priority: d.IntN(3), start: d.IntN(4), budget: d.IntN(3) - 1,
		driver: pick(d, "", "", "", "", "", "", "", "", disk, share, share, unread), bare: d.oneIn(8), comesBack: d.oneIn(16),
		unready: d.oneIn(6), pending: d.oneIn(12), finished: d.oneIn(16), terminating: d.oneIn(10), serves: i == 1 && d.oneIn(2)}
	if i == 0 {
		f.terminating, f.finished, f.driver = true, false, pick(d, disk, disk, disk, disk, disk, disk, disk, unread)
	}
	if d.oneIn(16) {
		f.priority = pluginPriority
	}
	f.preempted, f.stopped, f.finalized = f.terminating && !d.oneIn(4), f.terminating && !d.oneIn(4), d.oneIn(8)
	f.bare, f.unready = f.bare && !f.comesBack, f.unready || f.pending

	f.pod = pod(fmt.Sprint("p", i), f.size.String(), priority(int32(f.priority)), app(fmt.Sprint("b", f.budget)))
	for _, trait := range []struct {
		has bool
		is  option
	}{
		{f.start > 0, started(int64(f.start))}, {f.driver == disk || f.driver == share, mounts(f.driver)}, {f.driver == unread, claims("unread")},
		{f.bare, bare}, {f.comesBack, pick(d, ownedBy("DaemonSet"), annotated(corev1.MirrorPodAnnotationKey, "hash"))},
		{f.unready, unready}, {f.pending, phase(corev1.PodPending)}, {f.finished, phase(pick(d, corev1.PodFailed, corev1.PodSucceeded))},
		{f.serves, args(registers(share))}, {f.terminating, deleted}, {f.preempted, preempted}, {f.stopped, stopped},
		{f.finalized, func(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} }},
		{f.terminating && !f.stopped, d.partlyStopped},
	} {
		if trait.has {
			trait.is(f.pod)
		}
	}
	return f
}

func registers(dir string) string {
	return "--kubelet-registration-path=/var/lib/kubelet/plugins/" + dir + "/csi.sock"
}

// partlyStopped leaves one container of any kind running or unreported.
func (d dice) partlyStopped(p *corev1.Pod) {
	stopped(p)
	switch d.IntN(4) {
	case 0:
		p.Status.ContainerStatuses = nil
	case 1:
		p.Status.ContainerStatuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	case 2:
		p.Spec.InitContainers = []corev1.Container{{Name: "init"}}
	case 3:
		p.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug"}}}
	}
}

// addPlugin makes the plugin wait for this node in one of the ways there are, or for another.
func (w *world) addPlugin(d dice) {
	w.plugin = pod("csi", w.want.String(), plugin(disk), pinned("n1"))
	if w.guessed {
		args(registers("nickname"))(w.plugin)
	}
	required := w.plugin.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	term := &required.NodeSelectorTerms[0]
	w.waits = true
	switch d.IntN(48) {
	default:
		w.nominated = true
		nominated(w.plugin)
	case 0, 1, 2:
	case 3, 4:
		w.plugin.Spec.Affinity, w.plugin.Spec.NodeSelector = nil, map[string]string{corev1.LabelHostname: "n1"}
	case 5, 6:
		term.MatchExpressions, term.MatchFields = term.MatchFields, nil
		term.MatchExpressions[0].Key = corev1.LabelHostname
	case 7, 8, 9, 10, 11:
		w.waits = false
		field := &term.MatchFields[0]
		pick(d, func() { field.Values = []string{"n2"} }, func() { field.Values = []string{"n1", "n2"} }, func() { field.Key = "zone" },
			func() { field.Operator = corev1.NodeSelectorOpNotIn }, func() { required.NodeSelectorTerms = nil },
			func() { required.NodeSelectorTerms = append(required.NodeSelectorTerms, corev1.NodeSelectorTerm{}) },
			func() {
				w.plugin.Spec.Affinity = pick(d, nil, &corev1.Affinity{}, &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}})
			},
			func() { w.plugin.Status.Conditions = nil }, func() { w.plugin.Status.NominatedNodeName = "n2" },
			func() { deleted(w.plugin) }, func() { phase(corev1.PodFailed)(w.plugin) })()
	}
	w.state.Pods = append(w.state.Pods, w.plugin)
}

// addBystanders adds pods that are not on the node. Only one that is nominated
// to it, and as important as the plugin, takes room.
func (w *world) addBystanders(d dice) {
	rival, rank := size{100, 100, 1}, pick(d, pluginPriority-1, pluginPriority)
	switch d.IntN(8) {
	case 0:
		w.state.Pods = append(w.state.Pods, pod("rival", rival.String(), nominated, priority(int32(rank))))
		if rank == pluginPriority {
			w.total = size{w.total[0] - rival[0], w.total[1] - rival[1], w.total[2] - rival[2]}
		}
	case 1:
		w.state.Pods = append(w.state.Pods, pod("rival", rival.String(), pinned("n1"), priority(pluginPriority)))
	case 2:
		w.state.Pods = append(w.state.Pods, nil, pod("csi-n2", rival.String(), plugin(disk), func(p *corev1.Pod) { p.Spec.NodeName = "n2" }))
	}
}

func (w *world) addBudgets(d dice) {
	for i := range w.budgets {
		f := budgetFact{room: d.IntN(4), lags: d.oneIn(12), spares: d.oneIn(3), doubled: d.oneIn(12)}
		b := budget(fmt.Sprint("b", i), int32(f.room))
		health := pick(d, [2]int32{0, 0}, [2]int32{1, 2})
		if f.spares && d.oneIn(2) {
			b.Spec.UnhealthyPodEvictionPolicy = ptr.To(policyv1.AlwaysAllow)
		} else if f.spares {
			health = [2]int32{2, 2}
		}
		b.Status.CurrentHealthy, b.Status.DesiredHealthy = health[0], health[1]
		if f.lags {
			b.Generation = 1
		}
		w.budgets[i], w.state.Budgets = f, append(w.state.Budgets, b)
		if f.doubled {
			twin := b.DeepCopy()
			twin.Name += "-twin"
			w.state.Budgets = append(w.state.Budgets, twin)
		}
	}
	foreign := budget("everything", 0)
	foreign.Namespace, foreign.Spec.Selector = "other", &metav1.LabelSelector{}
	w.state.Budgets = append(w.state.Budgets, foreign, nil)
}

// sharePlugin tells whether the driver share has a plugin that stays, and whether that works.
func (w world) sharePlugin() (stays, works bool) {
	f := w.facts[1]
	stays = f.serves && !f.finished && !f.terminating
	return stays, stays && !f.unready
}

// needs tells whether a pod surely cannot unmount before the plugin starts, and mayNeed whether it may be so.
func (w world) needs(f fact) bool { return f.driver == disk && !w.guessed }

func (w world) mayNeed(f fact) bool {
	served, _ := w.sharePlugin()
	return f.driver == disk || f.driver == unread || f.driver == share && w.guessed && !served
}

// lacks returns what the plugin is short of once the pods that match have gone.
func (w world) lacks(gone func(fact) bool) (short size) {
	for r, want := range w.want {
		free := w.total[r]
		for _, f := range w.facts {
			if !f.finished && !gone(f) {
				free -= f.size[r]
			}
		}
		if want > 0 {
			short[r] = max(0, want-free)
		}
	}
	return short
}

func (w world) fits(gone func(fact) bool) bool { return w.lacks(gone) == size{} }

func (w world) frees(f fact) bool   { return f.terminating && !w.mayNeed(f) }
func (w world) mayFree(f fact) bool { return f.terminating && !w.needs(f) }
func isTerminating(f fact) bool     { return f.terminating }
func (w world) where(is func(fact) bool) (found pods) {
	for _, f := range w.facts {
		if !f.finished && is(f) {
			found = append(found, f.pod)
		}
	}
	return found
}

// victims returns the terminating pods that keep the plugin waiting for ever.
func (w world) victims() pods {
	short := w.lacks(w.frees)
	return w.where(func(f fact) bool {
		barsScheduler := w.nominated && f.preempted && f.priority < pluginPriority
		return w.waits && short != size{} && f.terminating && w.mayNeed(f) && (w.fits(isTerminating) && f.size.overlaps(short) || barsScheduler)
	})
}

// spends returns the budget that evicting a pod draws on, or -1.
func (w world) spends(f fact) int {
	if f.budget < 0 || f.pending || f.unready && w.budgets[f.budget].spares && !w.budgets[f.budget].doubled {
		return -1
	}
	return f.budget
}

func (w world) room(budget int) int {
	if b := w.budgets[budget]; !b.lags && !b.doubled {
		return b.room
	}
	return 0
}

// spare returns why a running pod must not be evicted, if there is a reason.
func (w world) spare(f fact) csi.Reason {
	_, shareWorks := w.sharePlugin()
	switch {
	case f.serves:
		return csi.IsProvider
	case f.priority >= pluginPriority:
		return csi.PriorityTooHigh
	case f.comesBack:
		return csi.ComesBack
	case f.driver == disk || f.driver == share && !shareWorks:
		return csi.NeedsAbsentDriver
	case f.driver == unread:
		return csi.UnknownVolumes
	case w.spends(f) >= 0 && w.room(f.budget) == 0:
		return csi.BudgetForbids
	}
	return ""
}

func (w world) safe(f fact) bool { return !f.terminating && w.spare(f) == "" }

// cost is the number of victims at each level of harm, the worst first.
type cost [7]int

// judge tells whether removing the pods is allowed and makes room, beside those that go anyway.
func (w world) judge(chosen pods, allowed, going func(fact) bool) (ok bool, c cost) {
	var spent [2]int
	for _, f := range w.facts {
		switch {
		case !slices.Contains(chosen, f.pod):
		case f.finished || !allowed(f):
			return false, c
		case f.terminating:
			c[0]++
		default:
			harm := 2 * f.priority
			if f.bare {
				harm++
			}
			c[len(c)-1-harm]++
			if w.spends(f) >= 0 {
				spent[f.budget]++
			}
		}
	}
	return spent[0] <= w.room(0) && spent[1] <= w.room(1) && w.fits(func(f fact) bool { return going(f) || slices.Contains(chosen, f.pod) }), c
}

// best tries every subset of the allowed pods.
func (w world) best(allowed, going func(fact) bool) (exists bool, best cost) {
	candidates := w.where(allowed)
	var chosen pods
	for set := range 1 << len(candidates) {
		chosen = chosen[:0]
		for i, p := range candidates {
			if set&(1<<i) != 0 {
				chosen = append(chosen, p)
			}
		}
		if ok, c := w.judge(chosen, allowed, going); ok && (!exists || slices.Compare(c[:], best[:]) < 0) {
			exists, best = true, c
		}
	}
	return exists, best
}

// preempts is the default scheduler's choice: of the less important pods it
// lets back all that it can, first those over their budget, then the more
// important, then the older. Between equals it takes the worst for the plugin.
func (w world) preempts() pods {
	out := w.where(func(f fact) bool { return f.priority < pluginPriority })
	isOut := func(f fact) bool { return slices.Contains(out, f.pod) }
	if w.fits(w.frees) || !w.fits(isOut) {
		return nil
	}
	rank := func(b bool) int { return map[bool]int{true: 1}[b] }
	lower := slices.DeleteFunc(slices.Clone(w.facts), func(f fact) bool { return !isOut(f) })
	slices.SortStableFunc(lower, func(a, b fact) int {
		return cmp.Or(b.priority-a.priority, cmp.Or(a.start, 99)-cmp.Or(b.start, 99), rank(w.mayNeed(a))-rank(w.mayNeed(b)))
	})
	var over, within []fact
	var counted [2]int
	for _, f := range lower {
		if f.budget >= 0 {
			if counted[f.budget]++; counted[f.budget] > w.budgets[f.budget].room {
				over = append(over, f)
				continue
			}
		}
		within = append(within, f)
	}
	for _, back := range append(over, within...) {
		if w.fits(func(f fact) bool { return isOut(f) && f.pod != back.pod }) {
			out = slices.DeleteFunc(out, func(p *corev1.Pod) bool { return p == back.pod })
		}
	}
	return out
}
