//go:build controlplane

package speed

import (
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/internal/testing/controlplane"
)

// crowd is 30 pods that move between two nodes, 10 of them under a budget, in
// a namespace that also holds any number of pods on other nodes.
type crowd struct {
	tb          testing.TB
	f           *controlplane.Fixture
	user        *controlplane.User
	full, empty *controlplane.Node
	others      int
}

func newCrowd(tb testing.TB) *crowd {
	f := controlplane.New(tb, controlplane.Options{}).Fixture(tb)
	c := &crowd{tb: tb, f: f, user: f.Admin("drainer"), full: f.Node("a", slowPods)}
	f.Deployment("web", 20)
	f.Deployment("db", 10)
	f.WaitReady("web", 20)
	f.WaitReady("db", 10)
	f.Budget("db", "db", controlplane.MaxUnavailable("5"))
	c.empty = f.Node("b", slowPods)
	return c
}

// growTo adds pods, a hundred to a node, on nodes that take no others.
func (c *crowd) growTo(others int) {
	const perNode = 100
	core, ctx := c.f.Client.CoreV1(), c.tb.Context()
	var wg sync.WaitGroup
	slots := make(chan struct{}, 8)
	for first := c.others; first < others; first += perNode {
		wg.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("other-", first)}}
			_, err := core.Nodes().Create(ctx, node, metav1.CreateOptions{})
			for i := first; i < first+perNode && err == nil; i++ {
				_, err = core.Pods(c.f.Namespace).Create(ctx, &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("other-", i), Labels: map[string]string{"app": "other"}},
					Spec:       corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "main", Image: "app"}}},
				}, metav1.CreateOptions{})
			}
			if err != nil {
				c.tb.Error(err)
			}
		})
	}
	wg.Wait()
	c.others = others
}

func (c *crowd) drain() (requests, bytes float64) {
	clientset, m := c.user.Metered(c.tb)
	d, err := drainer.New(drainer.Config{Client: drainer.NewClient(clientset), Policy: drain.Policy{Timeout: 2 * time.Minute}})
	if err == nil {
		_, err = d.Run(c.tb.Context(), c.full.Name)
	}
	if err != nil {
		c.tb.Fatal(err)
	}
	c.f.WaitReady("web", 20)
	c.f.WaitReady("db", 10)
	reopen(c.full)
	c.full, c.empty = c.empty, c.full
	return float64(m.Requests.Load()), float64(m.Bytes.Load())
}

func BenchmarkClusterSize(b *testing.B) {
	c := newCrowd(b)
	for _, others := range []int{1000, 10000} {
		c.growTo(others)
		b.Run(fmt.Sprint(others, "-other-pods"), func(b *testing.B) {
			var requests, bytes []float64
			for b.Loop() {
				r, n := c.drain()
				requests, bytes = append(requests, r), append(bytes, n)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(requests), "requests")
			b.ReportMetric(median(bytes)/1024, "KiB")
		})
	}
}

// One list of the other pods would more than double the bytes.
func TestCostDoesNotGrowWithTheCluster(t *testing.T) {
	c := newCrowd(t)
	requests, bytes := c.drain()
	c.growTo(1000)
	if moreRequests, moreBytes := c.drain(); moreRequests > 1.5*requests || moreBytes > 1.5*bytes {
		t.Errorf("%.0f requests and %.0f bytes became %.0f and %.0f", requests, bytes, moreRequests, moreBytes)
	}
}
