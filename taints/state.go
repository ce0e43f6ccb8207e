package taints

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// StateAnnotation is the node annotation in which the evictor keeps a [State].
const StateAnnotation = "drainkit.io/taints-first-seen"

const stateVersion = 1

// ErrMalformed means that a stored State is damaged. Planning from the zero State
// in its place restarts the clocks, and so evicts nothing early.
var ErrMalformed = errors.New("malformed first-seen state")

// State records when each NoExecute taint that has no timeAdded was first seen,
// and when an outage began. It is stored as versioned JSON, and its size does not depend on the pods. The
// zero value means that nothing was seen yet.
type State struct {
	// NodeUID keeps a new node from inheriting the clocks of its namesake.
	NodeUID   types.UID
	FirstSeen []Sighting
	Outage    Outage
}

// Sighting is the time at which a NoExecute taint was first seen. A taint whose
// value changes is a new taint.
type Sighting struct {
	Key   string    `json:"key"`
	Value string    `json:"value,omitempty"`
	At    time.Time `json:"at"`
}

// Equal reports whether both are of the same taint at the same instant.
func (s Sighting) Equal(other Sighting) bool {
	return s.Key == other.Key && s.Value == other.Value && s.At.Equal(other.At)
}

// Equal reports whether saving other in place of s would change nothing.
func (s State) Equal(other State) bool {
	return s.NodeUID == other.NodeUID && slices.EqualFunc(s.FirstSeen, other.FirstSeen, Sighting.Equal) && s.Outage.equal(other.Outage)
}

// StateOf reads a node's [StateAnnotation]. With none, it returns the zero State.
func StateOf(node *corev1.Node) (State, error) {
	var s State
	if node == nil {
		return s, nil
	}
	if text, ok := node.Annotations[StateAnnotation]; ok {
		if err := s.UnmarshalJSON([]byte(text)); err != nil {
			return State{}, fmt.Errorf("annotation %s of node %s: %w", StateAnnotation, node.Name, err)
		}
	}
	return s, nil
}

type stateV1 struct {
	Version   int        `json:"version"`
	NodeUID   types.UID  `json:"nodeUID,omitempty"`
	FirstSeen []Sighting `json:"firstSeen,omitempty"`
	Outage    Outage     `json:"outage,omitzero"`
}

// MarshalJSON writes the current version of the format.
func (s State) MarshalJSON() ([]byte, error) {
	return json.Marshal(stateV1{Version: stateVersion, NodeUID: s.NodeUID, FirstSeen: s.FirstSeen, Outage: s.Outage})
}

// UnmarshalJSON fails with [ErrMalformed], or on a version that it does not know.
// Do not overwrite a state of the second kind: a newer release wrote it.
func (s *State) UnmarshalJSON(data []byte) error {
	// The version comes first, as another one may give the fields other types.
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if header.Version < 1 {
		return fmt.Errorf("%w: version %d", ErrMalformed, header.Version)
	}
	if header.Version > stateVersion {
		return fmt.Errorf("first-seen state has version %d, and this release reads only version %d; upgrade, or remove it to restart the clocks", header.Version, stateVersion)
	}
	var v1 stateV1
	if err := json.Unmarshal(data, &v1); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	for _, seen := range v1.FirstSeen {
		if seen.At.IsZero() {
			return fmt.Errorf("%w: taint %q has no time", ErrMalformed, seen.Key)
		}
	}
	*s = State{NodeUID: v1.NodeUID, FirstSeen: v1.FirstSeen, Outage: v1.Outage}
	return nil
}

// firstSeen returns when taint was first seen, which is now if it is new.
// So is a time in the future, which only a wrong clock can have stored.
func (s State) firstSeen(taint corev1.Taint, now time.Time) time.Time {
	var at time.Time
	for _, seen := range s.FirstSeen {
		if seen.Key == taint.Key && seen.Value == taint.Value && seen.At.After(at) {
			at = seen.At
		}
	}
	if at.IsZero() || at.After(now) {
		return now
	}
	return at.UTC()
}
