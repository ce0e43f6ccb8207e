package adapter

import (
	"net/http"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/adapter/controllerruntime"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
	"github.com/drainkit/drainkit/taints/evictor"
)

// ErrNoTransport means that the client was built without [Transport].
var ErrNoTransport = controllerruntime.ErrNoTransport

// Transport is controllerruntime.Transport. Pass it to rest.Config.Wrap.
func Transport(next http.RoundTripper) http.RoundTripper { return controllerruntime.Transport(next) }

// Client has the methods of controllerruntime.Client.
type Client struct{ *forwarded }

type forwarded = controllerruntime.Client

// New is controllerruntime.FromClient.
func New(writer client.Client, live client.Reader) *Client {
	return &Client{controllerruntime.FromClient(writer, live)}
}

// Reader is the Config.Cache of any of the three runners.
type Reader interface {
	drainer.Reader
	evictor.Reader
}

// Cache is controllerruntime.Cache.
func Cache(cache client.Reader, kinds ...drain.Kind) Reader {
	return controllerruntime.Cache(cache, kinds...)
}

// Telemetry is controllerruntime's Telemetry.Reconciler, with no log.
func Telemetry(machines schema.GroupVersionKind, recorder events.EventRecorder, registry prometheus.Registerer) (func(reconciler.Event), error) {
	t, err := controllerruntime.NewTelemetry(recorder, registry)
	return t.Reconciler(logr.Discard(), machines), err
}
