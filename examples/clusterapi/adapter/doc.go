// Package adapter lets drainkit's runners use a controller-runtime client.
//
// A [Client] serves packages drainer, reconciler and evictor. Reads are uncached
// and paged, and writes are made as drain.FieldManager. [Telemetry] reports
// deletions as Events and metrics, and [DrainRules] converts cluster-api's rules.
//
// client-go silently repeats a request whose answer carries Retry-After. Under a
// lagging budget that holds one eviction for 100 s, and controller-runtime has no
// option against it. So the client's rest.Config must be wrapped with [Transport].
// Without it every call fails with [ErrNoTransport]. The fake client needs none.
package adapter
