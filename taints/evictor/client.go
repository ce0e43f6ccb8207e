package evictor

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/drainkit/drainkit/internal/kube"
)

// Reader reads a node and its pods. What it returns is never changed.
type Reader interface {
	// Node returns a NotFound API error if there is no such node.
	Node(ctx context.Context, name string) (*corev1.Node, error)
	// PodsOn returns the pods bound to a node.
	PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error)
}

// Client is the evictor's access to a cluster. Errors must wrap the API server's,
// and a call should not wait in order to retry.
type Client interface {
	// Reader must read from the API server, never from a cache.
	Reader
	// PatchNode writes the difference between old and changed, and returns the result.
	// It must fail with a conflict unless the node is still at old's resourceVersion.
	PatchNode(ctx context.Context, old, changed *corev1.Node) (*corev1.Node, error)
	// SetPodCondition sets one status condition. It must fail if the pod of that
	// name has another UID.
	SetPodCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error
	// DeletePod deletes a pod, with the preconditions in opts.
	DeletePod(ctx context.Context, namespace, name string, opts metav1.DeleteOptions) error
	// Evict posts an eviction, with its DeleteOptions.
	Evict(ctx context.Context, eviction *policyv1.Eviction) error
}

// NewClient returns a Client over a real or fake clientset. It sends each request
// once, with a timeout of 45 s.
func NewClient(clientset kubernetes.Interface) Client { return kube.New(clientset) }

// Listers is a [Config.Cache] made of the synced listers that a host already has.
type Listers struct {
	Nodes corelisters.NodeLister
	// Pods is scanned in full for each Step of a tainted node. If it is nil, such
	// a Step reads live. A host with an index by node can write its own [Reader].
	Pods corelisters.PodLister
}

var errNoLister = errors.New("evictor: the lister is nil")

// Node implements Reader.
func (l Listers) Node(_ context.Context, name string) (*corev1.Node, error) {
	if l.Nodes == nil {
		return nil, errNoLister
	}
	return l.Nodes.Get(name)
}

// PodsOn implements Reader.
func (l Listers) PodsOn(_ context.Context, node string) ([]*corev1.Pod, error) {
	if l.Pods == nil {
		return nil, errNoLister
	}
	pods, err := l.Pods.List(labels.Everything())
	return slices.DeleteFunc(slices.Clone(pods), func(p *corev1.Pod) bool { return p.Spec.NodeName != node }), err
}
