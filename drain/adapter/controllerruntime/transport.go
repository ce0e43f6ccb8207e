package controllerruntime

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/drainkit/drainkit/drain"
)

// ErrNoTransport means that a client given to [FromClient] was built without [Transport].
var ErrNoTransport = errors.New("the client would wait out Retry-After; use New, or wrap its rest.Config with Transport")

// callTimeout is above the 30 s that an admission webhook may take.
const callTimeout = 45 * time.Second

// Transport is for rest.Config.Wrap, and touches only this package's requests.
// It hides Retry-After from client-go, and refuses a reply that is not the API
// server's. [New] applies it itself.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

// flightKey marks our requests, with a *flight.
type flightKey struct{}

type flight struct {
	call
	seen atomic.Bool
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	f, ours := req.Context().Value(flightKey{}).(*flight)
	if !ours {
		return t.next.RoundTrip(req)
	}
	f.seen.Store(true)
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	resp.Header.Del("Retry-After")
	if resp.StatusCode/100 != 2 {
		return resp, nil
	}
	body, err := io.ReadAll(resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err != nil {
		return nil, err
	}
	if !f.isAnsweredBy(resp.Header.Get("Content-Type"), body) {
		return nil, fmt.Errorf("the reply is not what was asked for, and may be a proxy's: %.120q", body)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// call is one request. That of a list has no name.
type call struct {
	verb string
	drain.Ref
}

func about(verb string, kind drain.Kind, namespace, name string) call {
	return call{verb, drain.Ref{Kind: kind, Namespace: namespace, Name: name}}
}

// isAnsweredBy looks at the reply's kind, as controller-runtime would take any
// JSON object, such as a login page's, for an empty one of the kind that it wants.
func (c call) isAnsweredBy(contentType string, body []byte) bool {
	var reply struct {
		Kind   string          `json:"kind"`
		Status json.RawMessage `json:"status"`
	}
	if strings.HasPrefix(contentType, runtime.ContentTypeCBOR) {
		return len(body) > 0
	}
	if envelope, isProto := bytes.CutPrefix(body, []byte("k8s\x00")); isProto {
		var unknown runtime.Unknown
		if unknown.Unmarshal(envelope) != nil {
			return false
		}
		reply.Kind = unknown.Kind
	} else if json.Unmarshal(body, &reply) != nil {
		return false
	}
	want := c.Kind.GroupVersionKind().Kind
	if c.verb == "list" {
		want += "List"
	}
	if reply.Kind == "Status" {
		return (c.verb == "evict" || c.verb == "delete") && string(reply.Status) != `"`+metav1.StatusFailure+`"`
	}
	return reply.Kind == want && c.verb != "evict"
}

// do makes the call, and cancels it if it asks for a connection without having
// passed through Transport.
func (c call) do(ctx context.Context, send func(context.Context) error) error {
	ctx, stop := context.WithTimeout(ctx, callTimeout)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f := &flight{call: c}
	ctx = httptrace.WithClientTrace(context.WithValue(ctx, flightKey{}, f), &httptrace.ClientTrace{
		GetConn: func(string) {
			if !f.seen.Load() {
				cancel(ErrNoTransport)
			}
		},
	})
	err := send(ctx)
	if cause := context.Cause(ctx); errors.Is(cause, ErrNoTransport) {
		err = cause
	}
	what := c.verb + " " + strings.TrimSpace(c.String())
	switch {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err) && !c.provesGone(err):
		// The runners take NotFound as proof of absence, so this one is not wrapped.
		return fmt.Errorf("%s: got a 404 that is not the API server's for this object: %s", what, err.Error())
	}
	return fmt.Errorf("%s: %w", what, err)
}

// provesGone goes by the wording, since a webhook can set every other field of
// a Status, and the server puts the webhook's name before its message.
func (c call) provesGone(err error) bool {
	var api apierrors.APIStatus
	if c.Name == "" || !errors.As(err, &api) || api.Status().Details == nil {
		return false
	}
	gvk, status := c.Kind.GroupVersionKind(), api.Status()
	resource := schema.GroupResource{Group: gvk.Group, Resource: status.Details.Kind}
	if scheme.Scheme.Recognizes(gvk) {
		plural, _ := meta.UnsafeGuessKindToResource(gvk)
		resource = plural.GroupResource()
	}
	return status.Message == apierrors.NewNotFound(resource, c.Name).Error()
}
