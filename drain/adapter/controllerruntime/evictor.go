package controllerruntime

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

// Node implements evictor.Reader.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return readNode(ctx, c, name)
}

// PodsOn implements evictor.Reader.
func (c *Client) PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	return readPods(ctx, c, node)
}

func (r cacheReader) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return readNode(ctx, r, name)
}

func (r cacheReader) PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	return readPods(ctx, r, node)
}

func readNode(ctx context.Context, from drainer.Reader, name string) (*corev1.Node, error) {
	objects, err := from.Read(ctx, drain.Query{Kind: drain.KindNode, Name: name})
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

func readPods(ctx context.Context, from drainer.Reader, node string) ([]*corev1.Pod, error) {
	objects, err := from.Read(ctx, drain.Query{Kind: drain.KindPod, Node: node})
	var pods []*corev1.Pod
	for _, obj := range objects {
		if pod, ok := obj.(*corev1.Pod); ok && pod.Spec.NodeName == node {
			pods = append(pods, pod)
		}
	}
	return pods, err
}
