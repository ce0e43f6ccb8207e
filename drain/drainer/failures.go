package drainer

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
)

const (
	// doubtFor is how long Run retries an error that a restart of the API server
	// can cause, and that otherwise lasts. After an outage it is doubtLongerFor.
	doubtFor       = 3 * time.Second
	doubtLongerFor = 30 * time.Second
)

// lastingError is one that no retry will mend.
type lastingError struct{ error }

func (e lastingError) Unwrap() error { return e.error }

// failures tells the errors that end a Run from those that pass.
type failures struct {
	// doubted is when the present row of doubtful errors began.
	doubted time.Time
	// outage is when the server last failed or did not answer.
	outage time.Time
}

// lasting takes the result of each pass. reached tells whether the server is
// known to have answered once: if not, its address is more likely wrong than it is down.
func (f *failures) lasting(err error, reached bool, now time.Time) bool {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		f.doubted = time.Time{}
		return false
	case errors.As(err, &lastingError{}), errors.Is(err, drain.ErrUnknownNode), errors.Is(err, errUnknownAction), errors.Is(err, errNoPatcher),
		apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return true
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err), !reached && !errors.As(err, &status):
		// A server that is starting refuses everyone, and client-go renews a credential only after a 401.
	default:
		f.doubted, f.outage = time.Time{}, now
		return false
	}
	if f.doubted.IsZero() {
		f.doubted = now
	}
	return now.Sub(f.doubted) >= doubtFor && now.Sub(f.outage) >= doubtLongerFor
}
