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
	if err = json.Unmarshal(data, &header); err == nil {
		if header.Version != formatVersion {
			return value, fmt.Errorf("%s: %w %d; this release reads %d", what, ErrVersion, header.Version, formatVersion)
		}
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("malformed %s: %w", what, err)
	}
	return value, nil
}
