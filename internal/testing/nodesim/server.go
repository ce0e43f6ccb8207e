package nodesim

import (
	"bytes"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/lifecycle"
)

var (
	errFault   = errors.New("injected fault")
	errCrashed = errors.New("the process has crashed")
)

// call is what has happened within one call to the reconciler.
type call struct {
	crashed bool
	// deleting is the machine of a StepDeletion, and toldGone what it was told of the instance.
	deleting *machine
	toldGone bool
	// listed is set by a live list of nodes, and mostDown if that showed a mass failure.
	listed, mostDown bool
	// sawStopped holds the instances that were stopped when the provider was asked.
	sawStopped []*instance
}

// arrive precedes each request: the world may move, and the request may fail.
func (w *world) arrive() error {
	switch {
	case w.call.crashed:
		return errCrashed
	case !w.faulty:
		return nil
	case w.chance(3):
		w.event()
	case w.chance(2):
		w.advance(0)
	}
	if w.chance(6) {
		w.stats.Errors++
		return errFault
	}
	return nil
}

// written follows each write: the reply may be lost, or the process crash.
func (w *world) written(format string, args ...any) error {
	w.logf("> "+format, args...)
	w.stats.Writes++
	if w.crashIn--; w.crashIn == 0 || w.faulty && w.chance(15) {
		w.logf("crash")
		w.stats.Crashes++
		w.call.crashed = true
		return errCrashed
	}
	if w.faulty && w.chance(6) {
		return errFault
	}
	return nil
}

func (w *world) cached() view {
	if w.faulty && len(w.past) > 0 && w.chance(50) {
		w.stats.StaleReads++
		return w.past[w.rng.IntN(len(w.past))]
	}
	return w.current()
}

func objects[T runtime.Object](list []T) (out []runtime.Object) {
	for _, obj := range list {
		out = append(out, obj)
	}
	return out
}

type cache struct{ *world }

func (c cache) Read(_ context.Context, q drain.Query) ([]runtime.Object, error) {
	if q.Kind == drain.KindNode {
		return objects(c.cached().nodes), nil
	}
	return nil, nil
}

type server struct{ *world }

func (s server) Read(_ context.Context, q drain.Query) ([]runtime.Object, error) {
	if err := s.arrive(); err != nil {
		return nil, err
	}
	if q == (drain.Query{Kind: drain.KindNode}) {
		s.call.listed, s.call.mostDown = true, s.most(func(n *node) bool { return !n.ready() })
	}
	if q.Kind == drain.KindNode {
		return objects(s.current().nodes), nil
	}
	if n := s.node(q.Node); n != nil && q.Kind == drain.KindPod {
		return objects(n.pods), nil
	}
	return nil, nil
}

// pinned finds a node for a write. A nil version is no precondition.
func (s server) pinned(name string, version *string) (*node, error) {
	if err := s.arrive(); err != nil {
		return nil, err
	}
	n := s.node(name)
	if n == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("nodes"), name)
	}
	if version != nil && *version != n.ResourceVersion {
		s.stats.Conflicts++
		return nil, apierrors.NewConflict(corev1.Resource("nodes"), name, errors.New("it has changed"))
	}
	return n, nil
}

func (s server) PatchNode(_ context.Context, old, changed *corev1.Node) (*corev1.Node, error) {
	n, err := s.pinned(old.Name, &old.ResourceVersion)
	if err != nil {
		return nil, err
	}
	s.judgePatch(n, changed)
	s.edit(n, changed.DeepCopyInto)
	return n.Node, s.written("patch %s: finalizers %v, %d taints", n.Name, n.Finalizers, len(n.Spec.Taints))
}

func (s server) DeleteNode(_ context.Context, name string, opts metav1.DeleteOptions) error {
	pins := opts.Preconditions
	if pins == nil || pins.UID == nil || pins.ResourceVersion == nil {
		s.violate("%s was deleted without preconditions", name)
		return errFault
	}
	n, err := s.pinned(name, pins.ResourceVersion)
	if err != nil {
		return err
	}
	s.judgeDelete(n)
	s.delete(n)
	return s.written("delete %s", name)
}

func (s server) Evict(ctx context.Context, e *policyv1.Eviction) error {
	return s.DeletePod(ctx, e.Namespace, e.Name, metav1.DeleteOptions{})
}

func (s server) DeletePod(_ context.Context, _, name string, _ metav1.DeleteOptions) error {
	if err := s.arrive(); err != nil {
		return err
	}
	for _, n := range s.nodes {
		if i := slices.IndexFunc(n.pods, func(p *corev1.Pod) bool { return p.Name == name }); i >= 0 {
			s.judgeDrain(n)
			s.stats.Evictions++
			n.pods[i] = n.pods[i].DeepCopy()
			n.pods[i].DeletionTimestamp = &metav1.Time{Time: s.clock.Now()}
			return s.written("evict %s from %s", name, n.Name)
		}
	}
	return apierrors.NewNotFound(corev1.Resource("pods"), name)
}

type machineAPI struct{ *world }

func (a machineAPI) List(_ context.Context, live bool) ([]lifecycle.Machine, error) {
	if !live {
		return a.cached().machines, nil
	}
	if err := a.arrive(); err != nil {
		return nil, err
	}
	return a.current().machines, nil
}

func (a machineAPI) Delete(_ context.Context, target lifecycle.Machine) error {
	if err := a.arrive(); err != nil {
		return err
	}
	m := a.machines[slices.IndexFunc(a.machines, func(m *machine) bool { return m.UID == target.UID })]
	if n := a.node(m.NodeName); n == nil || n.instance != m.instance || !n.deleted() {
		a.violate("machine %s was deleted, and its node was not", m.Name)
	}
	if !m.Deleting {
		a.stats.MachinesDeleted++
		a.startDeletion(m)
	}
	return a.written("delete machine %s", m.Name)
}

type provider struct{ *world }

func (p provider) State(_ context.Context, n *corev1.Node) (lifecycle.InstanceState, error) {
	return p.look(p.instances[slices.IndexFunc(p.instances, func(in *instance) bool { return in.id == n.Spec.ProviderID })])
}

func (w *world) look(in *instance) (lifecycle.InstanceState, error) {
	// Only the strict cross-check is proof against the wrong region and errors at once.
	if !w.wrongRegion || w.strict {
		if err := w.arrive(); err != nil {
			return lifecycle.InstanceGone, err // an answer beside an error must be ignored
		}
	}
	if in.state != lifecycle.InstanceGone && (w.wrongRegion || w.clock.Now().Before(in.listedAt)) {
		w.stats.FalseGones++
		return lifecycle.InstanceGone, nil
	}
	if in.state == lifecycle.InstanceStopped {
		w.call.sawStopped = append(w.call.sawStopped, in)
	}
	return in.state, nil
}

type historyStore struct{ *world }

func (h historyStore) Load(context.Context) ([]byte, error) { return h.history, h.arrive() }

func (h historyStore) Save(_ context.Context, old, data []byte) error {
	if err := h.arrive(); err != nil {
		return err
	}
	if !bytes.Equal(old, h.history) {
		return errors.New("the history has changed")
	}
	h.history = data
	return h.written("save history")
}
