package drainer

import (
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/reply"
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
	// denied is a pod whose action, among the last to be answered, lacked a permission.
	denied drain.Ref
}

func (f *failures) answered(results []result) {
	if i := slices.IndexFunc(results, func(r result) bool { return reply.LacksPermission(r.err) }); i >= 0 {
		f.denied = results[i].action.Pod
	} else if len(results) > 0 {
		f.denied = drain.Ref{}
	}
}

// lasting takes the result of each pass. reached tells whether the server is
// known to have answered once: if not, its address is more likely wrong than it is down.
func (f *failures) lasting(plan drain.Plan, err error, reached bool, now time.Time) bool {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		// A pass that only waits out the denied pod's backoff says nothing about the permission.
		if !slices.ContainsFunc(plan.Pods, func(pod drain.PodPlan) bool {
			return pod.Pod == f.denied && pod.State != drain.StateTerminating && !pod.State.Stays()
		}) {
			f.doubted = time.Time{}
		}
		return false
	case errors.As(err, &lastingError{}), errors.Is(err, drain.ErrUnknownNode), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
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
