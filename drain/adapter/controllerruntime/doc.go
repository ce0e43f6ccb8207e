// Package controllerruntime connects drainkit's runners to controller-runtime.
//
// A [Client] serves packages drainer, reconciler and evictor, and [Cache] is
// their cache. [NewStore] keeps a drain's Progress in an annotation of any
// object. [Telemetry] turns the runners' events into logs, Events and metrics.
//
// client-go silently repeats a request whose answer carries Retry-After. Under a
// lagging budget that holds one eviction for 100 s, and controller-runtime has no
// option against it. So [New] makes a client of its own from a rest.Config, and
// leaves the host's as it is. [FromClient] takes the fake client of a test.
package controllerruntime
