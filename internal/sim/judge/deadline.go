package judge

import "time"

// deadline returns when the drain has possibly timed out, or surely. It began
// no earlier than its first call, and no later than the end of its first good Step.
func (t *trial) deadline(c certainty) time.Time {
	start, deadline := t.start, t.policy.Deadline
	if c == surely {
		start = t.startedBy
	}
	if end := start.Add(max(1, t.policy.Timeout)); t.policy.Timeout != 0 && !start.IsZero() && (deadline.IsZero() || end.Before(deadline)) {
		return end
	}
	return deadline
}

func (t *trial) pastDeadline(c certainty, now time.Time) bool {
	deadline := t.deadline(c)
	return !deadline.IsZero() && !now.Before(deadline)
}
