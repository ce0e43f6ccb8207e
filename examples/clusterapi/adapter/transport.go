package adapter

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrNoTransport means that the client was built without [Transport].
var ErrNoTransport = errors.New("the client would wait out Retry-After; call Wrap(adapter.Transport) on its rest.Config")

// callTimeout is above the 30 s that an admission webhook may take.
const callTimeout = 45 * time.Second

// Transport hides Retry-After from client-go, for this package's requests only.
// The delay is still in the error. Pass it to rest.Config.Wrap.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

// seenKey marks our requests. Its value records that Transport has seen one.
type seenKey struct{}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	seen, ours := req.Context().Value(seenKey{}).(*atomic.Bool)
	if ours {
		seen.Store(true)
	}
	resp, err := t.next.RoundTrip(req)
	if ours && err == nil {
		resp.Header.Del("Retry-After")
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// once makes one call, and cancels it if it asks for a connection without
// having passed through Transport.
func once(ctx context.Context, what string, call func(context.Context) error) error {
	ctx, stop := context.WithTimeout(ctx, callTimeout)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var seen atomic.Bool
	ctx = httptrace.WithClientTrace(context.WithValue(ctx, seenKey{}, &seen), &httptrace.ClientTrace{
		GetConn: func(string) {
			if !seen.Load() {
				cancel(ErrNoTransport)
			}
		},
	})
	err := call(ctx)
	if cause := context.Cause(ctx); errors.Is(cause, ErrNoTransport) {
		err = cause
	}
	// The runners take NotFound as proof of absence, so a proxy's 404 must not pass for one.
	if apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err) {
		return fmt.Errorf("%s: got a 404 that is not the API server's: %s", what, err.Error())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
