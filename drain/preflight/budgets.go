package preflight

import (
	"slices"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/pdb"
)

type budget struct {
	// allowed is the disruptions that it allows now.
	allowed int32
	// waiting lists the checked nodes that would wait for it, with no blocker to say so.
	waiting []string
}

// draw is the pods of one node under one budget.
type draw struct {
	budget *budget
	pods   int32
}

func (c *checker) drawOnBudgets(n *node, pod *drain.PodPlan) {
	objects, read := c.snapshot.Budgets(pod.Object)
	if !read {
		c.unread.Insert(drain.KindBudget)
	}
	for _, object := range objects {
		b := c.budgets[object]
		if b == nil {
			b = &budget{allowed: int32(pdb.Room(object))}
			c.budgets[object] = b
		}
		i := slices.IndexFunc(n.draws, func(d draw) bool { return d.budget == b })
		if i < 0 {
			i, n.draws = len(n.draws), append(n.draws, draw{budget: b})
		}
		// The status has counted a terminating pod already. Its node still shares the budget.
		if pod.Object.DeletionTimestamp == nil {
			n.draws[i].pods++
			if b.allowed <= 0 && n.checked && pod.State == drain.StateWaiting {
				b.waiting = append(b.waiting, n.Name)
			}
		}
	}
}

func (c *checker) warnOfClosedBudgets() {
	for object, b := range c.budgets {
		if ref := drain.RefTo(object); len(b.waiting) > 0 && c.findings[rootCause{object: ref}] == nil {
			c.warn(WarningBudgetClosed, b.waiting, []drain.Ref{ref}, "it allows no disruption now, so a drain waits until it refills")
		}
	}
}
