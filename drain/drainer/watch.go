package drainer

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/pdb"
)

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

// watchFailed falls back to polling, for good if a permission is missing
// twice: a server that is starting refuses everyone for a moment.
func (c *watchCache) watchFailed(q drain.Query, err error) {
	pause := listedFor
	if c.refusedAgain(q, err) {
		pause = drain.Never
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchAfter[q] = c.clock.Now().Add(pause)
	c.errs = append(c.errs, fmt.Errorf("polling instead: %w", err))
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
