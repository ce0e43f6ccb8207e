package evictor

import "github.com/drainkit/drainkit/taints"

// EventKind says what an [Event] reports. Later releases may add kinds.
type EventKind string

const (
	// Scheduled means that a pod has a deadline. It is repeated after a restart.
	Scheduled = EventKind(taints.Scheduled)
	// Moved means that a pod's deadline is earlier or later than it was.
	Moved = EventKind(taints.Moved)
	// Cancelled means that a pod's deadline is gone, or that it left before it.
	Cancelled = EventKind(taints.Cancelled)
	// Evicted means that the server accepted a pod's deletion or eviction.
	Evicted EventKind = "Evicted"
	// Throttled means that the Limiter held back a pod that is due.
	Throttled EventKind = "Throttled"
	// Refused means that the Eviction API answered 429, as it does for a
	// disruption budget. The pod is tried again.
	Refused EventKind = "Refused"
	// Failed means that a call for a pod failed. The pod is tried again.
	Failed EventKind = "Failed"
	// StateReset means that the node's damaged state was replaced, which restarts
	// the clocks that it held. Err tells what was wrong.
	StateReset EventKind = "StateReset"
)

// Event is something that a host may turn into a log line, a Kubernetes Event
// or a metric.
type Event struct {
	Kind     EventKind
	Node     string
	Decision taints.Decision
	// Previous is the decision before a Moved or Cancelled event.
	Previous taints.Decision
	// Err is the cause of a Refused, Failed or StateReset event.
	Err error
}
