package adapter

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
	"github.com/drainkit/drainkit/taints/evictor"
)

const owner = client.FieldOwner(drain.FieldManager)

// Client implements drainer.Client, reconciler.Client and evictor.Client.
type Client struct {
	writer client.Client
	live   client.Reader
}

var (
	_ reconciler.Client = (*Client)(nil)
	_ evictor.Client    = (*Client)(nil)
)

// New returns a Client that writes through writer and reads through live, which
// must use no cache. A manager's GetClient and GetAPIReader are such a pair.
func New(writer client.Client, live client.Reader) *Client {
	return &Client{writer: writer, live: live}
}

// PatchNode implements drainer.Client.
func (c *Client) PatchNode(ctx context.Context, old, changed *corev1.Node) (*corev1.Node, error) {
	node := changed.DeepCopy() // Patch overwrites its argument.
	err := once(ctx, "patch node "+old.Name, func(ctx context.Context) error {
		return c.writer.Patch(ctx, node, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}), owner)
	})
	if err != nil {
		return nil, err
	}
	return node, nil
}

// Evict implements drainer.Client. It returns the server's first answer.
func (c *Client) Evict(ctx context.Context, eviction *policyv1.Eviction) error {
	return once(ctx, "evict pod "+eviction.Namespace+"/"+eviction.Name, func(ctx context.Context) error {
		return c.writer.SubResource("eviction").Create(ctx, podNamed(eviction.Namespace, eviction.Name), eviction.DeepCopy())
	})
}

// DeletePod implements drainer.Client.
func (c *Client) DeletePod(ctx context.Context, namespace, name string, opts metav1.DeleteOptions) error {
	return c.delete(ctx, "pod "+namespace+"/"+name, podNamed(namespace, name), opts)
}

// DeleteNode implements reconciler.Client.
func (c *Client) DeleteNode(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.delete(ctx, "node "+name, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, opts)
}

func (c *Client) delete(ctx context.Context, what string, obj client.Object, opts metav1.DeleteOptions) error {
	return once(ctx, "delete "+what, func(ctx context.Context) error {
		// Raw alone is not enough: controller-runtime overwrites these four fields in it.
		return c.writer.Delete(ctx, obj, &client.DeleteOptions{Raw: &opts, GracePeriodSeconds: opts.GracePeriodSeconds,
			Preconditions: opts.Preconditions, PropagationPolicy: opts.PropagationPolicy, DryRun: opts.DryRun})
	})
}

func podNamed(namespace, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}
