package preflight

import (
	"cmp"
	"slices"
)

// openWaves bounds the waves that one node is tried in. That keeps the work
// linear when a budget spans the fleet and each node needs its own wave.
const openWaves = 128

// wave holds what its nodes take of each thing that nodes share.
type wave struct {
	nodes []*node
	drawn map[*budget]int32
	held  map[*dependency]int
	taken map[*pool]amounts
	// closed is set once it can take no further node.
	closed bool
}

func newWave() *wave {
	return &wave{drawn: map[*budget]int32{}, held: map[*dependency]int{}, taken: map[*pool]amounts{}}
}

// admits limits only what the node shares with the wave. By itself a node may
// always drain, as its budgets refill.
func (w *wave) admits(n *node) bool {
	if n.goesAlone() {
		return len(w.nodes) == 0
	}
	for _, s := range n.shares {
		if taken, shared := w.taken[s.pool]; shared && s.overfills(taken) {
			return false
		}
	}
	for _, d := range n.draws {
		if drawn, shared := w.drawn[d.budget]; shared && drawn+d.pods > d.budget.allowed {
			return false
		}
	}
	return !slices.ContainsFunc(n.backs, func(d *dependency) bool { return w.held[d]+1 == d.hosts })
}

func (w *wave) add(n *node, maxSize int) {
	w.nodes = append(w.nodes, n)
	w.closed = w.closed || n.goesAlone() || len(w.nodes) == maxSize
	for _, d := range n.draws {
		w.drawn[d.budget] += d.pods
	}
	for _, d := range n.backs {
		w.held[d]++
	}
	for _, s := range n.shares {
		w.taken[s.pool] = s.addTo(w.taken[s.pool])
	}
}

// formWaves puts each node in the first wave that admits it.
func (c *checker) formWaves() {
	// Drains that are under way and get no wave run beside the first.
	first := newWave()
	var running []string
	var queue []*node
	for _, n := range c.nodes {
		if n.getsWave() {
			queue = append(queue, n)
		} else if n.Draining && n.Pods > 0 {
			first.add(n, c.MaxWaveSize)
			running = append(running, n.Name)
		}
	}
	slices.SortStableFunc(queue, func(a, b *node) int { return cmp.Compare(b.headStart(), a.headStart()) })

	waves, open := []*wave{first}, []*wave{first}
	for _, n := range queue {
		i := slices.IndexFunc(open, func(w *wave) bool { return !w.closed && w.admits(n) })
		if i < 0 {
			if len(open) == openWaves {
				open = slices.Delete(open, 0, 1)
			}
			i, open = len(open), append(open, newWave())
			waves = append(waves, open[i])
		}
		if open[i].add(n, c.MaxWaveSize); open[i].closed {
			open = slices.Delete(open, i, i+1)
		}
	}

	for i, w := range waves {
		var out Wave
		for _, n := range w.nodes {
			if n.getsWave() {
				n.Wave = len(c.report.Waves) + 1
				out.Nodes = append(out.Nodes, n.Name)
			}
		}
		if i == 1 {
			out.After = running
		}
		if slices.Sort(out.Nodes); len(out.Nodes) > 0 {
			c.report.Waves = append(c.report.Waves, out)
		}
	}
}

func (n *node) getsWave() bool { return n.checked && !n.stuck }

// headStart ranks first the nodes that are out of service already.
func (n *node) headStart() int {
	switch {
	case n.Draining:
		return 2
	case n.Cordoned:
		return 1
	}
	return 0
}

// goesAlone is true of a node that takes a dependency down by itself, and of one
// that another drain blocks already.
func (n *node) goesAlone() bool {
	return n.Blocked && !n.stuck || slices.ContainsFunc(n.backs, func(d *dependency) bool { return d.hosts == 1 })
}
