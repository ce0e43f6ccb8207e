// Package hollow is what the fixtures and the hollow kubelet's process share.
package hollow

import "time"

// Prefix is the domain of the tests' labels and annotations.
const Prefix = "test.drainkit.io"

// What a pod tells its kubelet. Package controlplane documents these.
const (
	PluginLabel   = Prefix + "/plugin-for"
	StopDelay     = Prefix + "/stop-delay"
	CompleteAfter = Prefix + "/complete-after"
	// MainContainer is the one that serves, in a plugin's pod.
	MainContainer = "main"
)

// Files in a node's directory.
const (
	KubeconfigFile = "kubeconfig"
	// SettingsFile holds Settings as JSON, and is replaced whole at each change.
	SettingsFile = "settings.json"
	// EventsFile gets a line of JSON for each Event.
	EventsFile = "events.json"
)

// Settings describe a machine. The maps and DiskFull may change while it runs.
type Settings struct {
	Node         string
	MilliCPU     int64
	StatusPeriod time.Duration
	StopDelay    time.Duration

	DiskFull bool
	// Unpullable is keyed by image, and the other maps by driver.
	Unpullable map[string]bool
	// Podless drivers serve with no pod, as a system service does.
	Podless           map[string]bool
	Stopped, Crashing map[string]bool
}

// Event is something that happened on a node.
type Event struct {
	At      time.Time
	Kind    EventKind
	Subject string
}

// EventKind says what happened.
type EventKind string

// What only the machine sees. Package controlplane documents these.
const (
	ContainerStarted EventKind = "ContainerStarted"
	ContainerStopped EventKind = "ContainerStopped"
	PluginUp         EventKind = "PluginUp"
	PluginDown       EventKind = "PluginDown"
	Staged           EventKind = "Staged"
	Published        EventKind = "Published"
	Unpublished      EventKind = "Unpublished"
	Unstaged         EventKind = "Unstaged"
)
