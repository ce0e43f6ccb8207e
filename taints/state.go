package taints

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// StateAnnotation is the node annotation in which the evictor keeps a [State].
const StateAnnotation = "drainkit.io/taints-first-seen"

const stateVersion = 1

// State records when each NoExecute taint that has no timeAdded was first seen.
// It is stored as versioned JSON, and its size does not depend on the pods. The
// zero value means that nothing was seen yet.
type State struct {
	// NodeUID keeps a new node from inheriting the clocks of its namesake.
	NodeUID   types.UID
	FirstSeen []Sighting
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
	return s.NodeUID == other.NodeUID && slices.EqualFunc(s.FirstSeen, other.FirstSeen, Sighting.Equal)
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
}

// MarshalJSON writes the current version of the format.
func (s State) MarshalJSON() ([]byte, error) {
	return json.Marshal(stateV1{Version: stateVersion, NodeUID: s.NodeUID, FirstSeen: s.FirstSeen})
}

// UnmarshalJSON fails on a version that it does not know. Do not overwrite such
// a state: a newer release wrote it.
func (s *State) UnmarshalJSON(data []byte) error {
	// The version comes first, as another one may give the fields other types.
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return fmt.Errorf("malformed first-seen state: %w", err)
	}
	if header.Version != stateVersion {
		return fmt.Errorf("first-seen state has version %d, and this release reads only version %d", header.Version, stateVersion)
	}
	var v1 stateV1
	if err := json.Unmarshal(data, &v1); err != nil {
		return fmt.Errorf("malformed first-seen state: %w", err)
	}
	for _, seen := range v1.FirstSeen {
		if seen.At.IsZero() {
			return fmt.Errorf("malformed first-seen state: taint %q has no time", seen.Key)
		}
	}
	*s = State{NodeUID: v1.NodeUID, FirstSeen: v1.FirstSeen}
	return nil
}

// firstSeen returns when taint was first seen on node, which is now if it is new.
func (s State) firstSeen(node *corev1.Node, taint corev1.Taint, now time.Time) time.Time {
	var at time.Time
	for _, seen := range s.FirstSeen {
		if seen.Key == taint.Key && seen.Value == taint.Value && seen.At.After(at) {
			at = seen.At
		}
	}
	if at.IsZero() || s.NodeUID != node.UID {
		return now
	}
	return at.UTC()
}
