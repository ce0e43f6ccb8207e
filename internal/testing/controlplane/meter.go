package controlplane

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Meter counts requests, and the bytes of their answers, watches included.
type Meter struct {
	next            http.RoundTripper
	Requests, Bytes atomic.Int64
}

type meteredBody struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes.Add(int64(n))
	return n, err
}

// RoundTrip implements http.RoundTripper.
func (m *Meter) RoundTrip(req *http.Request) (*http.Response, error) {
	m.Requests.Add(1)
	resp, err := m.next.RoundTrip(req)
	if err == nil {
		resp.Body = meteredBody{resp.Body, &m.Bytes}
	}
	return resp, err
}

// Metered returns a new client of the user, and its Meter.
func (u *User) Metered(t testing.TB) (kubernetes.Interface, *Meter) {
	t.Helper()
	m, config := &Meter{}, rest.CopyConfig(u.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { m.next = next; return m })
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		t.Fatal(err)
	}
	return clientset, m
}
