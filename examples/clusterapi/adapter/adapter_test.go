package adapter_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/examples/clusterapi/adapter"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, wrap bool, handler http.HandlerFunc) client.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL, QPS: -1}
	if wrap {
		config.Wrap(adapter.Transport)
	}
	c, err := client.New(config, client.Options{Mapper: testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)})
	must(t, err)
	return c
}

var eviction = &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web"}}

func TestOnlyTheAdaptersCallsAreSentOnce(t *testing.T) {
	var calls atomic.Int32
	c := serve(t, true, func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	if err := adapter.New(c, c).Evict(t.Context(), eviction); !apierrors.IsTooManyRequests(err) || calls.Load() != 1 {
		t.Errorf("%d calls, error %v", calls.Load(), err)
	}
	calls.Store(0)
	if err := c.List(t.Context(), &corev1.PodList{}); err == nil || calls.Load() < 2 {
		t.Errorf("the host's own call was sent %d times, error %v", calls.Load(), err)
	}
}

func TestAClientWithoutTheTransportIsRefused(t *testing.T) {
	c := serve(t, false, func(http.ResponseWriter, *http.Request) {})
	if err := adapter.New(c, c).Evict(t.Context(), eviction); !errors.Is(err, adapter.ErrNoTransport) {
		t.Errorf("got %v", err)
	}
}

func TestReadReturnsEveryPageOrNothing(t *testing.T) {
	var expired atomic.Bool
	c := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if query.Get("limit") == "" || query.Get("fieldSelector") != "spec.nodeName=a" || query.Get("labelSelector") != "app=web" || query.Has("resourceVersion") {
			t.Errorf("request %s", r.URL)
		}
		page, _ := strconv.Atoi(query.Get("continue"))
		if page == 2 && expired.Load() {
			w.WriteHeader(http.StatusGone)
			return
		}
		list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(page)}}}}
		if page < 2 {
			list.Continue = strconv.Itoa(page + 1)
		}
		_ = json.NewEncoder(w).Encode(list)
	})
	q := drain.Query{Kind: drain.KindPod, Node: "a", Labels: "app=web"}
	pods, err := adapter.New(c, c).Read(t.Context(), q)
	must(t, err)
	if len(pods) != 3 || drain.RefTo(pods[0]).Name != "0" || drain.RefTo(pods[2]).Name != "2" {
		t.Errorf("got %v", pods)
	}
	expired.Store(true)
	if pods, err := adapter.New(c, c).Read(t.Context(), q); err == nil || pods != nil {
		t.Errorf("%d pods, error %v", len(pods), err)
	}
}

func TestReadsBypassTheWritersCache(t *testing.T) {
	stale := fake.NewFakeClient(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
	c := adapter.New(stale, fake.NewFakeClient())
	if nodes, err := c.Read(t.Context(), drain.Query{Kind: drain.KindNode, Name: "a"}); err != nil || len(nodes) != 0 {
		t.Errorf("%d nodes, error %v", len(nodes), err)
	}
	if _, err := c.Node(t.Context(), "a"); !apierrors.IsNotFound(err) {
		t.Errorf("live: %v", err)
	}
	if _, err := adapter.Cache(stale, drain.KindNode).Node(t.Context(), "a"); err != nil {
		t.Errorf("cached: %v", err)
	}
}

func TestAProxysNotFoundIsNoAbsence(t *testing.T) {
	c := serve(t, true, http.NotFound)
	if _, err := adapter.New(c, c).Read(t.Context(), drain.Query{Kind: drain.KindNode, Name: "n"}); err == nil || apierrors.IsNotFound(err) {
		t.Errorf("got %v", err)
	}
}

func TestBadQueries(t *testing.T) {
	c := fake.NewFakeClient()
	for _, q := range []drain.Query{{}, {Kind: "Widget"}, {Kind: "Widget", Name: "w"}, {Kind: drain.KindPod, Labels: "a b c"}} {
		if _, err := adapter.New(c, c).Read(t.Context(), q); err == nil {
			t.Errorf("%+v gave no error", q)
		}
	}
	if _, err := adapter.Cache(c, drain.KindAttachment).Read(t.Context(), drain.Query{Kind: drain.KindPod}); !errors.Is(err, drainer.ErrNotCached) {
		t.Errorf("a kind that is not cached gave %v", err)
	}
}
