package adapter

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/taints/evictor"
)

// Evictor returns c as an evictor.Client. The cache may be nil. If it is not, it
// is asked for nodes and pods.
func (c *Client) Evictor(cache client.Reader) evictor.Client {
	e := evictorClient{Client: c, nodeReader: nodeReader{c}}
	if cache != nil {
		e.cache = nodeReader{Cache(cache, drain.KindNode, drain.KindPod)}
	}
	return e
}

type evictorClient struct {
	*Client
	nodeReader
	cache evictor.Reader
}

func (e evictorClient) Cache() evictor.Reader { return e.cache }

func (e evictorClient) PatchNode(ctx context.Context, old, changed *corev1.Node) error {
	_, err := e.Client.PatchNode(ctx, old, changed)
	return err
}

// SetPodCondition sends the UID, which is immutable, so the patch fails on another pod.
func (e evictorClient) SetPodCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": pod.UID},
		"status":   map[string]any{"conditions": []corev1.PodCondition{condition}},
	})
	if err != nil {
		return err
	}
	return once(ctx, "patch the status of pod "+pod.Namespace+"/"+pod.Name, func(ctx context.Context) error {
		return e.writer.Status().Patch(ctx, podNamed(pod.Namespace, pod.Name), client.RawPatch(types.StrategicMergePatchType, patch), owner)
	})
}

type nodeReader struct{ from drainer.Reader }

func (r nodeReader) Node(ctx context.Context, name string) (*corev1.Node, error) {
	objects, err := r.from.Read(ctx, drain.Query{Kind: drain.KindNode, Name: name})
	if err != nil {
		return nil, err
	}
	for _, obj := range objects {
		if node, ok := obj.(*corev1.Node); ok && node.Name == name {
			return node, nil
		}
	}
	return nil, apierrors.NewNotFound(corev1.Resource("nodes"), name)
}

func (r nodeReader) PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	objects, err := r.from.Read(ctx, drain.Query{Kind: drain.KindPod, Node: node})
	var pods []*corev1.Pod
	for _, obj := range objects {
		if pod, ok := obj.(*corev1.Pod); ok && pod.Spec.NodeName == node {
			pods = append(pods, pod)
		}
	}
	return pods, err
}
