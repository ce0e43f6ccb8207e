package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Outcome is where a drain stands.
type Outcome string

const (
	// Drained means that every pod that had to go is gone, and that no volume
	// is still awaited. Whatever is left behind is listed with a reason.
	Drained Outcome = "Drained"
	// Progressing means that something can still move. The blockers of other
	// pods are listed already.
	Progressing Outcome = "Progressing"
	// Blocked means that nothing is expected to move until someone acts. It is
	// a diagnosis, not an end: keep planning, and the drain goes on when it can.
	Blocked Outcome = "Blocked"
	// TimedOut means that the deadline passed with work left. It is never
	// success, and nothing more is evicted unless the policy escalates.
	TimedOut Outcome = "TimedOut"
)

// Plan is the state of one drain at one time, and what to do next.
type Plan struct {
	Node    string  `json:"node"`
	Outcome Outcome `json:"outcome"`
	// Actions are to be applied once Progress is stored.
	Actions []Action `json:"actions,omitempty"`
	// Pods lists every pod on the node, by namespace and name.
	Pods []PodPlan `json:"pods"`
	// Volumes lists what is still to detach, or was left attached. It is
	// filled only once something waits for volumes.
	Volumes  []VolumePlan `json:"volumes,omitempty"`
	Blockers []Blocker    `json:"blockers,omitempty"`
	Warnings []Warning    `json:"warnings,omitempty"`
	// Unread lists the reads that the plan wanted and the Snapshot lacks. Each
	// is a check that could not be made.
	Unread []Query `json:"unread,omitempty"`
	// Deadline is when the drain times out, or zero if it never does.
	Deadline time.Time `json:"deadline,omitzero"`
	// RequeueAfter is the longest wait before the next plan. It is zero only
	// when the plan is final.
	RequeueAfter time.Duration `json:"-"`
	// Progress replaces the one that was passed in.
	Progress Progress `json:"-"`
	// Sent is filled by a runner's Step with what that call sent. Actions is
	// then what is still to send.
	Sent []Sent `json:"-"`
}

// Sent is an action that was sent. Err is nil if the server accepted it.
type Sent struct {
	Action Action
	Err    error
}

// Final reports whether the drain is over: Drained, or TimedOut with nothing
// left to escalate.
func (p Plan) Final() bool {
	return p.Outcome == Drained || p.Outcome == TimedOut && p.RequeueAfter == 0
}

// PodState is where one pod stands.
type PodState string

// A pod in one of these states keeps the drain from finishing.
const (
	// StateEvicting means that the pod is being asked to leave.
	StateEvicting PodState = "Evicting"
	// StateWaiting means that its order, a dependency or its budget holds it for now.
	StateWaiting PodState = "Waiting"
	// StateTerminating means that it is on its way out.
	StateTerminating PodState = "Terminating"
	// StateAwaited means that the drain waits for it to finish by itself.
	StateAwaited PodState = "Awaited"
	// StateBlocked means that a Blocker names it.
	StateBlocked PodState = "Blocked"
)

// A pod in one of these states stays on the node.
const (
	// StateSkipped means that its verdict is Skip.
	StateSkipped PodState = "Skipped"
	// StateCompleted means that it was awaited and has finished.
	StateCompleted PodState = "Completed"
	// StateLeft means that it keeps returning, or serves a pod that stays.
	StateLeft PodState = "Left"
	// StateAbandoned means that its node is unreachable.
	StateAbandoned PodState = "Abandoned"
)

// Stays reports whether the drain can finish with the pod still there.
func (s PodState) Stays() bool {
	return s == StateSkipped || s == StateCompleted || s == StateLeft || s == StateAbandoned
}

// PodPlan is the plan for one pod.
type PodPlan struct {
	Pod Ref `json:"pod"`
	// Object is the Snapshot's own, and must not be changed.
	Object  *corev1.Pod `json:"-"`
	Verdict Verdict     `json:"verdict"`
	State   PodState    `json:"state"`
	// Detail explains State, where the verdict's reason does not.
	Detail string `json:"detail,omitempty"`
	// Budget names a budget that has no room for the pod now.
	Budget string `json:"budget,omitempty"`
	// Order is the verdict's, raised to that of any pod that this one waits for.
	Order int32 `json:"order"`
	// WaitsFor lists the dependencies that are not met yet.
	WaitsFor []Dependency `json:"waitsFor,omitempty"`
	// Surge is set if the pod's replacement starts first. NoSurge says why it
	// cannot, under Policy.Surge, unless the pod is known to have no need.
	Surge   *SurgePlan `json:"surge,omitempty"`
	NoSurge string     `json:"noSurge,omitempty"`
}

// VolumePlan is a volume that is still attached to the node or in use on it.
type VolumePlan struct {
	// Name is the PersistentVolume's if that is known, and else the name in
	// the node's status or the VolumeAttachment's.
	Name   string `json:"name"`
	Driver string `json:"driver,omitempty"`
	// Claim is the namespace and name of the claim that it is bound to, if known.
	Claim string `json:"claim,omitempty"`
	// Left is set once the drain no longer waits for the volume.
	Left   bool   `json:"left"`
	Detail string `json:"detail"`
}

// ActionKind is an open set. A runner must fail on a kind that it does not know.
type ActionKind string

const (
	// ActionEvict posts an Eviction.
	ActionEvict ActionKind = "Evict"
	// ActionDelete deletes the pod.
	ActionDelete ActionKind = "Delete"
	// ActionRelease takes a pod out of its ReplicaSet, and ActionRestore puts it
	// back. ActionReserve first tells other drains that it is next. Each sends Patch.
	ActionReserve ActionKind = "Reserve"
	ActionRelease ActionKind = "Release"
	ActionRestore ActionKind = "Restore"
)

// Action is one write. It must pin Pod.UID as a precondition.
type Action struct {
	Kind ActionKind `json:"kind"`
	Pod  Ref        `json:"pod"`
	// GraceSeconds is nil for the pod's own grace period.
	GraceSeconds *int64 `json:"graceSeconds,omitempty"`
	// Budget names the budget, in the pod's namespace, that the eviction draws
	// on. Evictions under one budget are fastest when sent one at a time.
	Budget string `json:"budget,omitempty"`
	// Probe marks an eviction that is expected to be refused. It is made
	// because some operators open a budget only when they see an attempt.
	Probe bool `json:"probe,omitempty"`
	// Patch is a JSON merge patch of the pod, to be sent as it is.
	Patch string `json:"-"`
}

// WarningKind is an open set.
type WarningKind string

const (
	// WarningOrderOverridden means that a dependency beat a pod's order.
	WarningOrderOverridden WarningKind = "OrderOverridden"
	// WarningLastWebhookBackend means that pod operations will fail from when
	// this pod leaves until a replacement is Ready.
	WarningLastWebhookBackend WarningKind = "LastWebhookBackend"
	// WarningSurgeFailed means that a pod is drained as without surge, as its replacement did not come.
	WarningSurgeFailed WarningKind = "SurgeFailed"
	// WarningNotReattached means that the wait for a volume to attach
	// elsewhere ran out.
	WarningNotReattached WarningKind = "NotReattached"
)

// Warning is something to know that does not stop the drain.
type Warning struct {
	Kind   WarningKind `json:"kind"`
	Object Ref         `json:"object"`
	Detail string      `json:"detail"`
}
