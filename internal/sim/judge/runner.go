package judge

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/internal/sim"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

var (
	errCrashed = errors.New("the process crashed")
	errLost    = errors.New("the reply was lost")
)

// host is what outlives one Step in the controller that runs the drain.
type host struct {
	calls  int
	stored []byte
	// frozen and frozenStore are what stale caches show for staleFor more Steps.
	frozen      *sim.Cluster
	frozenStore []byte
	staleFor    int
	loses       bool
	step        Step
	// active is the Step that the calls belong to.
	active *runner
}

// runner is the cluster as one Step sees it, with the world's faults in between.
type runner struct {
	t *trial
	// main is false for the second drain, which meets no faults.
	main             bool
	faulted, crashed bool
	began            time.Time
	// listed is the truth at the Step's last live read of the node's pods.
	listed          []*corev1.Pod
	listedShut      bool
	attachedAtStart []*corev1.PersistentVolume
	removals        []removal
}

func (t *trial) newRunner(main bool) *runner {
	return &runner{t: t, main: main, began: t.Now, faulted: t.frozen != nil, attachedAtStart: t.attachedVolumes()}
}

func (r *runner) clean() bool { return !r.faulted }

// relay passes the calls of a long-lived runner to the Step in progress.
type relay struct{ t *trial }

func (r *runner) run() (drain.Plan, error) {
	t := r.t
	if t.host.step == nil {
		config := drainer.Config{Client: relay{t}, Policy: t.policy, Clock: Clock(t.Cluster), Concurrency: 1}
		if t.world.Host.Store {
			config.Store = relay{t}
		}
		if t.world.Host.Cache {
			config.Cache = cache{t}
		}
		t.host.step = Honest(config)
		if t.subject.Runner != nil {
			t.host.step = t.subject.Runner(config)
		}
	}
	outer := t.active
	t.active = r
	plan, err := t.host.step(context.Background())
	t.active = outer
	if err == nil && r.crashed {
		err = errCrashed
	}
	if err == nil {
		if t.deadline.IsZero() && t.policy.Timeout > 0 {
			t.deadline = t.Now.Add(t.policy.Timeout)
		}
		r.checkRemovals(plan)
		r.checkDrained(plan)
	}
	return plan, err
}

// endStep applies what happens to the host between two Steps.
func (t *trial) endStep() {
	if t.staleFor--; t.staleFor <= 0 {
		t.frozen = nil
	}
	if !t.loses && !t.world.Host.Amnesia {
		return
	}
	t.loses, t.stored, t.frozenStore = false, nil, nil
	sim.Edit(t.Cluster, t.node(), func(node *corev1.Node) {
		node.Annotations = maps.Clone(node.Annotations)
		delete(node.Annotations, drain.ProgressAnnotation)
	})
	t.forget()
}

// call makes one call, and whatever the world has go wrong around it.
func (r *runner) call(do func() error) error {
	t := r.t
	if r.crashed {
		return errCrashed
	}
	if !r.main {
		return do()
	}
	n := t.calls
	t.calls++
	i := slices.IndexFunc(t.world.Faults, func(f worlds.Fault) bool { return f.Call == n })
	if i < 0 {
		return do()
	}
	kind := t.world.Faults[i].Kind
	r.faulted = true
	t.stir(true)
	t.report.Reached["fault "+string(kind)] = true
	t.log.fault(t, kind)
	switch kind {
	case worlds.Error:
		return apierrors.NewInternalError(errors.New("injected"))
	case worlds.Crash:
		r.crashed = true
		return errCrashed
	case worlds.LostReply:
		_ = do() // The answer is what gets lost.
		return errLost
	case worlds.Delay:
		t.pass(3 * time.Second)
	case worlds.Stale:
		t.frozen, t.frozenStore, t.staleFor = t.Fork(), t.stored, 4
	case worlds.LoseProgress:
		t.loses = true
	case worlds.SecondDrain:
		_, _ = t.newRunner(false).run() // Only what it does to the cluster matters.
	case worlds.Replace:
		if pods := t.PodsOn(worlds.Node); len(pods) > 0 {
			pod := pods[n%len(pods)]
			t.someoneActed()
			_ = t.Delete("Pod", pod.Namespace, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)})
			t.pass(6 * time.Second)
		}
	}
	return do()
}

func (t *trial) forbid(q drain.Query) error {
	if string(q.Kind) != t.world.Host.Forbidden {
		return nil
	}
	return apierrors.NewForbidden(schema.GroupResource{Resource: string(q.Kind)}, q.Name, errors.New("not permitted"))
}

func (c relay) Read(ctx context.Context, q drain.Query) (objects []runtime.Object, err error) {
	t, r := c.t, c.t.active
	err = r.call(func() error {
		if err := t.forbid(q); err != nil {
			return err
		}
		if q.Kind == drain.KindPod && q.Node == worlds.Node {
			r.listed, r.listedShut = t.PodsOn(worlds.Node), t.isShut()
			t.sawPods(r.listed)
		}
		objects, err = Client{t.Cluster}.Read(ctx, q)
		t.keepCopies(objects)
		return err
	})
	return objects, err
}

func (t *trial) isShut() bool {
	node, cordon := t.node(), t.policy.Cordon
	return (node.Spec.Unschedulable || cordon.TaintOnly) &&
		(cordon.Taint == nil || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == cordon.Taint.Key }))
}

func (c relay) PatchNode(ctx context.Context, old, changed *corev1.Node) (node *corev1.Node, err error) {
	t := c.t
	if old.ResourceVersion == "" {
		t.fail(G5, "a node patch pins no resourceVersion")
	}
	err = t.active.call(func() error {
		shut := t.isShut()
		node, err = Client{t.Cluster}.PatchNode(ctx, old, changed)
		if !shut && t.isShut() {
			t.log.add(t, "drain cordons %s", node.Name)
		}
		return err
	})
	return node, err
}

func (c relay) Evict(_ context.Context, e *policyv1.Eviction) error {
	return c.t.active.remove(drain.ActionEvict, e.Name, ptr.Deref(e.DeleteOptions, metav1.DeleteOptions{}), func() error { return c.t.Evict(e) })
}

func (c relay) DeletePod(_ context.Context, namespace, name string, opts metav1.DeleteOptions) error {
	return c.t.active.remove(drain.ActionDelete, name, opts, func() error { return c.t.Delete("Pod", namespace, name, opts) })
}

func (r *runner) remove(kind drain.ActionKind, name string, opts metav1.DeleteOptions, do func() error) error {
	t := r.t
	r.checkRequest(kind, name, opts)
	return r.call(func() error {
		pod := t.Pods.Get(worlds.Namespace, name)
		err := t.denial(pod)
		if err == nil {
			err = do()
		}
		if pod != nil && err != nil && !apierrors.IsTooManyRequests(err) {
			t.tried[pod.UID] = true
		}
		t.log.removal(t, r, kind, name, opts, err)
		if err == nil {
			t.stir(true)
			t.countRemoval(pod)
			t.checkClaimsOn(pod, kind)
			r.checkRemoval(pod, kind)
		}
		return err
	})
}

// denial is a webhook that fails every removal of the first workload.
func (t *trial) denial(pod *corev1.Pod) error {
	if t.world.Host.Denied && pod != nil && pod.Labels[worlds.AppLabel] == worlds.Name(0) {
		return apierrors.NewInternalError(errors.New("a webhook is down"))
	}
	return nil
}

func (c relay) Load(context.Context, *corev1.Node) (data []byte, err error) {
	t := c.t
	err = t.active.call(func() error {
		if data = t.stored; t.frozen != nil {
			data = t.frozenStore
		}
		return nil
	})
	return data, err
}

func (c relay) Save(_ context.Context, _ *corev1.Node, old, data []byte) error {
	t := c.t
	return t.active.call(func() error {
		if !bytes.Equal(old, t.stored) {
			return drainer.ErrConflict
		}
		t.stored = data
		return nil
	})
}

// cache is the host's listers.
type cache struct{ t *trial }

func (c cache) Read(ctx context.Context, q drain.Query) ([]runtime.Object, error) {
	source := c.t.Cluster
	switch {
	case c.t.forbid(q) != nil:
		return nil, drainer.ErrNotCached
	case c.t.frozen != nil:
		source = c.t.frozen
	}
	objects, err := Client{source}.Read(ctx, q)
	c.t.keepCopies(objects)
	return objects, err
}
