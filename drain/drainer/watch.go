package drainer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/clock"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/pdb"
)

// How long Run reuses an answer.
const (
	// watchedFor bounds the harm of a watch that has died in silence.
	watchedFor = time.Minute
	namedFor   = 30 * time.Second
	listedFor  = 5 * time.Second
	// rewatchAfter keeps a watch that fails at once from making a hot loop.
	rewatchAfter = time.Second
)

// watchCache answers the reads of one Run or RunPool. It lists and watches what a drain
// waits on, and remembers the rest for a while. A watch that ends is dropped,
// and the next read lists and watches again.
type watchCache struct {
	ctx     context.Context
	cancel  context.CancelFunc
	client  watchingReader
	clock   clock.Clock
	nodes   sets.Set[string]
	running sync.WaitGroup

	mu      sync.Mutex
	entries map[drain.Query]*cacheEntry
	// readers holds, for each query, a lock on reading it and the drains to wake when it changes.
	readers map[drain.Query]*readers
	// watchAfter holds when each query may next be watched, and pollUntil when any may.
	pollUntil  time.Time
	watchAfter map[drain.Query]time.Time
	forbidden  map[drain.Query]int
	errs       []error
}

type watchingReader interface {
	Reader
	Watcher
}

type readers struct {
	turn   chan struct{}
	wakers sets.Set[chan struct{}]
}

type cacheEntry struct {
	objects map[drain.Ref]runtime.Object
	err     error
	expires time.Time
	stop    context.CancelFunc
}

func newWatchCache(ctx context.Context, client watchingReader, clock clock.Clock, nodes ...string) *watchCache {
	c := &watchCache{client: client, clock: clock, nodes: sets.New(nodes...), readers: map[drain.Query]*readers{},
		entries: map[drain.Query]*cacheEntry{}, watchAfter: map[drain.Query]time.Time{}, forbidden: map[drain.Query]int{}}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *watchCache) close() {
	c.cancel()
	c.running.Wait()
}

// awaited reports whether a change in the answer to q should wake the drain.
func (c *watchCache) awaited(q drain.Query) bool {
	switch q.Kind {
	case drain.KindNode:
		return c.nodes.Has(q.Name)
	case drain.KindPod:
		return !q.Unscheduled && q.Name == ""
	}
	return q.Kind == drain.KindBudget || q.Kind == drain.KindAttachment
}

// readersOf adds a drain to those that a query wakes. In a pool the pods behind
// a budget wake nobody, as each change would wake every drain.
func (c *watchCache) readersOf(q drain.Query, waker chan struct{}) *readers {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readers[q] == nil {
		c.readers[q] = &readers{turn: make(chan struct{}, 1), wakers: sets.New[chan struct{}]()}
	}
	if len(c.nodes) == 1 || q.Kind != drain.KindPod || q.Labels == "" {
		c.readers[q].wakers.Insert(waker)
	}
	return c.readers[q]
}

func (c *watchCache) read(ctx context.Context, q drain.Query, waker chan struct{}) ([]runtime.Object, error) {
	select {
	case c.readersOf(q, waker).turn <- struct{}{}:
		defer func() { <-c.readersOf(q, waker).turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	now := c.clock.Now()
	c.mu.Lock()
	if e := c.entries[q]; e != nil && now.Before(e.expires) {
		defer c.mu.Unlock()
		return slices.Collect(maps.Values(e.objects)), e.err
	}
	mayWatch := c.awaited(q) && !now.Before(c.watchAfter[q]) && !now.Before(c.pollUntil)
	c.mu.Unlock()
	c.forget(q)

	var objects []runtime.Object
	var version string
	var err error
	if mayWatch {
		objects, version, err = c.client.ReadVersioned(ctx, q)
	}
	// The permission to get a node does not include listing it.
	if !mayWatch || q.Name != "" && apierrors.IsForbidden(err) {
		if mayWatch {
			c.watchFailed(q, err)
			mayWatch = false
		}
		objects, err = c.client.Read(ctx, q)
	}
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}

	e := &cacheEntry{objects: make(map[drain.Ref]runtime.Object, len(objects)), err: err, expires: now.Add(listedFor)}
	for _, obj := range objects {
		e.objects[nameOf(obj)] = obj
	}
	switch {
	case err != nil && !c.wasForbidden(q):
		// The refusal of a server that is starting must not be remembered.
		return nil, err
	case err != nil || q.Name != "" && len(objects) > 0 && !c.awaited(q):
		e.expires = now.Add(namedFor)
	case len(objects) == 0 && q.Kind != drain.KindPod && q.Name == "":
		// Most namespaces have no budget, and a watch on each is not worth it.
	case !mayWatch || !c.watch(q, version, e):
		if c.awaited(q) || q.Name != "" {
			return objects, nil
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[q] = e
	return objects, err
}

// seed starts the first watch of a node from a version that was just written, which spares a list.
func (c *watchCache) seed(q drain.Query, node *corev1.Node, waker chan struct{}) {
	c.mu.Lock()
	first := c.readers[q] == nil && node.ResourceVersion != ""
	c.mu.Unlock()
	e := &cacheEntry{objects: map[drain.Ref]runtime.Object{nameOf(node): node}}
	if c.readersOf(q, waker); first && c.watch(q, node.ResourceVersion, e) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.entries[q] = e
	}
}

// wasForbidden notes that a read was refused, and reports whether it had been before.
func (c *watchCache) wasForbidden(q drain.Query) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forbidden[q]++
	return c.forbidden[q] > 1
}

func nameOf(obj runtime.Object) drain.Ref {
	if m, ok := obj.(metav1.Object); ok {
		return drain.Ref{Namespace: m.GetNamespace(), Name: m.GetName()}
	}
	return drain.Ref{}
}

// watch keeps e up to date from a resourceVersion on, and reports whether it could start.
func (c *watchCache) watch(q drain.Query, version string, e *cacheEntry) bool {
	ctx, stop := context.WithCancel(c.ctx)
	unanswered := time.AfterFunc(lastCall, stop)
	w, err := c.client.Watch(ctx, q, version)
	if !unanswered.Stop() {
		// A proxy that holds one watch back will hold them all.
		if err == nil {
			w.Stop()
		}
		err = fmt.Errorf("watch of %v: the server did not answer in %v", q, lastCall)
		c.mu.Lock()
		c.pollUntil = c.clock.Now().Add(10 * watchedFor)
		c.mu.Unlock()
	}
	if err != nil {
		stop()
		c.watchFailed(q, err)
		return false
	}
	started := c.clock.Now()
	e.stop, e.expires = stop, started.Add(watchedFor)
	c.running.Go(func() {
		defer w.Stop()
		err := c.follow(ctx, q, w, e)
		if ctx.Err() != nil {
			return
		}
		c.mu.Lock()
		e.expires = time.Time{}
		c.watchAfter[q] = started.Add(rewatchAfter)
		if err != nil {
			c.errs = append(c.errs, fmt.Errorf("watch of %v: %w", q, err))
		}
		c.mu.Unlock()
		c.signal(q)
	})
	return true
}

func (c *watchCache) follow(ctx context.Context, q drain.Query, w watch.Interface, e *cacheEntry) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case event, open := <-w.ResultChan():
			switch {
			case !open:
				return nil
			case event.Type == watch.Error:
				return apierrors.FromObject(event.Object)
			case event.Type == watch.Bookmark:
				continue
			}
			c.mu.Lock()
			if event.Type == watch.Deleted {
				delete(e.objects, nameOf(event.Object))
			} else {
				e.objects[nameOf(event.Object)] = event.Object
			}
			c.mu.Unlock()
			if budget, ok := event.Object.(*policyv1.PodDisruptionBudget); !ok || len(c.nodes) == 1 || event.Type == watch.Deleted || pdb.Room(budget) > 0 {
				c.signal(q)
			}
		}
	}
}

func (c *watchCache) signal(q drain.Query) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for waker := range c.readers[q].wakers {
		select {
		case waker <- struct{}{}:
		default:
		}
	}
}

// budget returns nil unless the budget is being watched.
func (c *watchCache) budget(name types.NamespacedName) *policyv1.PodDisruptionBudget {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[drain.Query{Kind: drain.KindBudget, Namespace: name.Namespace}]
	if e == nil || e.stop == nil || e.expires.IsZero() {
		return nil
	}
	budget, _ := e.objects[drain.Ref{Namespace: name.Namespace, Name: name.Name}].(*policyv1.PodDisruptionBudget)
	return budget
}

// leave ends the watches of a node whose drain is over, and wakes those that waited for it.
func (c *watchCache) leave(node string) {
	for _, q := range []drain.Query{{Kind: drain.KindNode, Name: node}, {Kind: drain.KindPod, Node: node}, {Kind: drain.KindAttachment, Node: node}} {
		if c.forget(q); c != nil {
			c.readersOf(q, nil)
			c.signal(q)
		}
	}
}

// watchFailed falls back to polling, for good if a permission is missing
// twice: a server that is starting refuses everyone for a moment.
func (c *watchCache) watchFailed(q drain.Query, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchAfter[q] = c.clock.Now().Add(listedFor)
	if !apierrors.IsForbidden(err) {
		delete(c.forbidden, q)
	} else if c.forbidden[q]++; c.forbidden[q] > 1 {
		c.watchAfter[q] = c.clock.Now().Add(drain.Never)
	}
	c.errs = append(c.errs, fmt.Errorf("polling instead: %w", err))
}

func (c *watchCache) forget(q drain.Query) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[q]; e != nil && e.stop != nil {
		e.stop()
	}
	delete(c.entries, q)
}

func (c *watchCache) takeErrors() []error {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	errs := c.errs
	c.errs = nil
	return errs
}

// compareVersions orders two resourceVersions of one object, if they are numbers.
func compareVersions(a, b string) (order int, ok bool) {
	x, errX := strconv.ParseUint(a, 10, 64)
	y, errY := strconv.ParseUint(b, 10, 64)
	return cmp.Compare(x, y), errX == nil && errY == nil
}
