package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

const pageSize = 500

func unknownKind(kind string) error { return fmt.Errorf("cannot read objects of kind %q", kind) }

// Get reads one object of a kind, such as "Pod", uncached.
func (c Client) Get(ctx context.Context, kind, namespace, name string) (runtime.Object, error) {
	r := c.resource(kind, namespace)
	if r == nil {
		return nil, unknownKind(kind)
	}
	var obj runtime.Object
	var err error
	if isReal(r.rest) {
		obj = r.newObj()
		err = once(r.rest.Get(), r.name, namespace).Name(name).Do(ctx).Into(obj)
	} else {
		obj, err = r.get(ctx, name)
	}
	if err != nil {
		return nil, describe(err, "get", r.name, namespace, name)
	}
	return obj, nil
}

// List reads every page of a list, uncached, and returns its resourceVersion.
// The fake clientset ignores field selectors, so callers filter again.
func (c Client) List(ctx context.Context, kind, namespace string, opts metav1.ListOptions) ([]runtime.Object, string, error) {
	r := c.resource(kind, namespace)
	if r == nil {
		return nil, "", unknownKind(kind)
	}
	opts.Limit = pageSize
	var all []runtime.Object
	for {
		page, err := r.page(ctx, namespace, opts)
		if err != nil {
			return nil, "", describe(err, "list", r.name, namespace, "")
		}
		items, err := meta.ExtractList(page)
		if err != nil {
			return nil, "", err
		}
		all = append(all, items...)
		list, err := meta.ListAccessor(page)
		if err != nil {
			return nil, "", err
		}
		if opts.Continue = list.GetContinue(); opts.Continue == "" {
			return all, list.GetResourceVersion(), nil
		}
	}
}

func (r *resource) page(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
	if !isReal(r.rest) {
		return r.list(ctx, opts)
	}
	list := r.newList()
	err := once(r.rest.Get(), r.name, namespace).VersionedParams(&opts, scheme.ParameterCodec).Do(ctx).Into(list)
	return list, err
}

// Watch starts a watch that lasts until it is stopped or ctx ends.
func (c Client) Watch(ctx context.Context, kind, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	r := c.resource(kind, namespace)
	if r == nil {
		return nil, unknownKind(kind)
	}
	var w watch.Interface
	var err error
	if isReal(r.rest) {
		opts.Watch = true
		w, err = once(r.rest.Get(), r.name, namespace).VersionedParams(&opts, scheme.ParameterCodec).Watch(ctx)
	} else {
		w, err = r.watch(ctx, opts)
	}
	return w, describe(err, "watch", r.name, namespace, "")
}

// Node reads one node, uncached.
func (c Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	obj, err := c.Get(ctx, "Node", "", name)
	if err != nil {
		return nil, err
	}
	return obj.(*corev1.Node), nil
}

// Nodes lists all nodes, uncached.
func (c Client) Nodes(ctx context.Context) ([]*corev1.Node, error) {
	objects, _, err := c.List(ctx, "Node", "", metav1.ListOptions{})
	return OfType[*corev1.Node](objects), err
}

// PodsOn lists the pods bound to a node, uncached.
func (c Client) PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	objects, _, err := c.List(ctx, "Pod", "", metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	return slices.DeleteFunc(OfType[*corev1.Pod](objects), func(p *corev1.Pod) bool { return p.Spec.NodeName != node }), err
}

// OfType returns the objects that are a T.
func OfType[T runtime.Object](objects []runtime.Object) []T {
	var out []T
	for _, o := range objects {
		if t, ok := o.(T); ok {
			out = append(out, t)
		}
	}
	return out
}
