package lifecycle

import (
	"encoding/json"
	"errors"
	"fmt"
)

const formatVersion = 1

// ErrVersion means that a stored History or DeletionState was written by a later
// release. It must not be overwritten.
var ErrVersion = errors.New("unknown format version")

// decode reads the version first, as another one may give the fields other types.
func decode[T any](what string, data []byte) (value T, err error) {
	var header struct {
		Version int `json:"version"`
	}
	switch err = json.Unmarshal(data, &header); {
	case err != nil:
	case header.Version > formatVersion:
		return value, fmt.Errorf("%s: %w %d; this release reads %d, so upgrade, or remove it to start afresh", what, ErrVersion, header.Version, formatVersion)
	case header.Version < 1:
		err = errors.New("it has no version")
	default:
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("malformed %s: %w", what, err)
	}
	return value, nil
}
