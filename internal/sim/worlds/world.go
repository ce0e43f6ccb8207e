// Package worlds describes, generates and shrinks the situations in which the
// drain guarantees are checked. A World is plain data, and the zero value of
// each field is its simplest.
package worlds

// The node under test, the node that takes its pods, and where they all live.
const (
	Node      = "node-a"
	OtherNode = "node-b"
	Namespace = "default"
	Driver    = "disk.example.com"
)

// World is a cluster, a policy, a host and a script of faults.
type World struct {
	Workloads []Workload `json:"workloads,omitempty"`
	Budgets   []Budget   `json:"budgets,omitempty"`
	Storage   Storage    `json:"storage,omitzero"`

	// NoRoom leaves the other node no CPU for displaced pods.
	NoRoom bool `json:"noRoom,omitempty"`
	// Pressure makes the node's kubelet fail every new pod.
	Pressure bool `json:"pressure,omitempty"`
	// DiesAt is when the kubelet dies, in seconds from the start. It may be negative.
	DiesAt int `json:"diesAt,omitempty"`
	// Webhook makes the first workload the backend of a fail-closed webhook.
	Webhook              bool `json:"webhook,omitempty"`
	NamespaceTerminating bool `json:"namespaceTerminating,omitempty"`
	// OtherDrain drains the other node at the same time.
	OtherDrain bool `json:"otherDrain,omitempty"`
	// Each controller acts only once in this many seconds.
	WorkloadLag  int `json:"workloadLag,omitempty"`
	SchedulerLag int `json:"schedulerLag,omitempty"`
	BudgetLag    int `json:"budgetLag,omitempty"`

	Policy Policy  `json:"policy,omitzero"`
	Host   Host    `json:"host,omitzero"`
	Faults []Fault `json:"faults,omitempty"`
}

// Kind is what owns a workload's pods.
type Kind string

// The kinds of workload. An Operator answers each eviction with a pod under a new owner.
const (
	ReplicaSet  Kind = ""
	StatefulSet Kind = "StatefulSet"
	DaemonSet   Kind = "DaemonSet"
	Job         Kind = "Job"
	Bare        Kind = "Bare"
	Mirror      Kind = "Mirror"
	Operator    Kind = "Operator"
)

// Workload is named "w" and its index. It has one pod on the node, and More.
type Workload struct {
	Kind      Kind `json:"kind,omitempty"`
	More      int  `json:"more,omitempty"`
	Elsewhere int  `json:"elsewhere,omitempty"`

	// Tolerates and SetsNodeName each bring replacements back to the node.
	Tolerates    bool `json:"tolerates,omitempty"`
	SetsNodeName bool `json:"setsNodeName,omitempty"`
	// Unready and Failed apply to the first pod, ReplacementsUnready to all new ones.
	Unready             bool `json:"unready,omitempty"`
	Failed              bool `json:"failed,omitempty"`
	ReplacementsUnready bool `json:"replacementsUnready,omitempty"`
	EmptyDir            bool `json:"emptyDir,omitempty"`
	Volume              bool `json:"volume,omitempty"`
	// Finalizer is how many seconds one holds the pod, or negative for ever.
	Finalizer   int  `json:"finalizer,omitempty"`
	SlowStop    bool `json:"slowStop,omitempty"`
	CompletesAt int  `json:"completesAt,omitempty"`
	Priority    int  `json:"priority,omitempty"`
	// Hooks has a bit for each of the user's hooks that edits these pods.
	Hooks int `json:"hooks,omitempty"`

	Rule Rule `json:"rule,omitzero"`
}

// Rule is what the generated policy says about one workload.
type Rule struct {
	// Decision is a custom filter's. With Flaps it is Skip for every other
	// three seconds of the first minute.
	Decision string `json:"decision,omitempty"`
	Flaps    bool   `json:"flaps,omitempty"`
	Order    int    `json:"order,omitempty"`
	// After is one more than the index of a workload to wait for, Until a condition.
	After int    `json:"after,omitempty"`
	Until string `json:"until,omitempty"`
}

// Budget selects one workload, or all. Limit is such as "min 1" or "max 50%",
// and empty for "max 1".
type Budget struct {
	Workload    int    `json:"workload,omitempty"`
	All         bool   `json:"all,omitempty"`
	Limit       string `json:"limit,omitempty"`
	AlwaysAllow bool   `json:"alwaysAllow,omitempty"`
}

// Plugin is how the CSI node plugin runs.
type Plugin string

// With NoPlugin the driver needs none. A Preempting plugin arrives at a full node.
const (
	NoPlugin         Plugin = ""
	PluginDaemonSet  Plugin = "DaemonSet"
	PluginDeployment Plugin = "Deployment"
	PluginPreempting Plugin = "Preempting"
)

// Storage describes the one CSI driver.
type Storage struct {
	Plugin Plugin `json:"plugin,omitempty"`
	// Controller runs the driver's controller on the node. With
	// ProvidersUseVolumes it and the plugin each need the driver too.
	Controller          bool `json:"controller,omitempty"`
	ProvidersUseVolumes bool `json:"providersUseVolumes,omitempty"`
	DetachSeconds       int  `json:"detachSeconds,omitempty"`
	DetachFails         bool `json:"detachFails,omitempty"`
}

// Policy holds the generated settings of a drain.Policy. Times are in seconds.
type Policy struct {
	EvictUnmanaged      bool   `json:"evictUnmanaged,omitempty"`
	EvictLocalStorage   bool   `json:"evictLocalStorage,omitempty"`
	HoldOnRefusal       bool   `json:"holdOnRefusal,omitempty"`
	DisableEviction     bool   `json:"disableEviction,omitempty"`
	SkipLongTerminating bool   `json:"skipLongTerminating,omitempty"`
	NamespaceSelector   bool   `json:"namespaceSelector,omitempty"`
	OrderWebhooks       bool   `json:"orderWebhooks,omitempty"`
	Taint               bool   `json:"taint,omitempty"`
	BlockReturning      bool   `json:"blockReturning,omitempty"`
	Serial              bool   `json:"serial,omitempty"`
	SkipDetachWait      bool   `json:"skipDetachWait,omitempty"`
	AwaitBudgets        bool   `json:"awaitBudgets,omitempty"`
	PerReplica          int    `json:"perReplica,omitempty"`
	Spare               int    `json:"spare,omitempty"`
	MaxGrace            int    `json:"maxGrace,omitempty"`
	Timeout             int    `json:"timeout,omitempty"`
	Escalation          string `json:"escalation,omitempty"`
}

// Host describes the controller that runs the drain.
type Host struct {
	// Store keeps Progress off the node, and Cache reads through listers.
	Store bool `json:"store,omitempty"`
	Cache bool `json:"cache,omitempty"`
	// Amnesia loses Progress before every Step.
	Amnesia bool `json:"amnesia,omitempty"`
	// Forbidden is a kind that it may not read.
	Forbidden string `json:"forbidden,omitempty"`
	// Denied makes the server fail every eviction of the first workload.
	Denied bool `json:"denied,omitempty"`
}

// FaultKind is something that goes wrong at one call.
type FaultKind string

const (
	// Error fails the call, and LostReply fails it after it took effect.
	Error     FaultKind = ""
	LostReply FaultKind = "LostReply"
	// Crash ends the Step before the call.
	Crash FaultKind = "Crash"
	// Delay lets the cluster run on before the call.
	Delay FaultKind = "Delay"
	// Stale freezes the host's caches for three Steps.
	Stale FaultKind = "Stale"
	// LoseProgress erases Progress once the Step is over.
	LoseProgress FaultKind = "LoseProgress"
	// SecondDrain runs another drainer's Step on the same node before the call.
	SecondDrain FaultKind = "SecondDrain"
	// Replace has someone force-delete a pod, and lets it be replaced, before the call.
	Replace FaultKind = "Replace"
)

// Fault strikes the drain's call with this number, counted from zero.
type Fault struct {
	Call int       `json:"call"`
	Kind FaultKind `json:"kind,omitempty"`
}
