package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/drainkit/drainkit/internal/kinds"
)

const (
	pageSize = 500
	// maxRestarts bounds how often a list begins again because its pages expired.
	maxRestarts = 3
)

func reading(verb, kind, namespace, name string) (call, error) {
	k := kinds.Named(kind)
	if k == nil {
		return call{}, fmt.Errorf("%w %q", ErrUnknownKind, kind)
	}
	if !k.Namespaced {
		namespace = ""
	}
	return call{verb: verb, kind: k, namespace: namespace, name: name}, nil
}

// reactors is what every client of the fake clientset embeds.
type reactors interface {
	Invokes(clienttesting.Action, runtime.Object) (runtime.Object, error)
	InvokesWatch(clienttesting.Action) (watch.Interface, error)
}

var errNoTransport = errors.New("the clientset has no REST client, and is not client-go's fake")

// react gives an action to the fake clientset, reached through Discovery since
// a test that wraps the clientset is least likely to wrap that.
func (c Client) react(action clienttesting.Action, empty runtime.Object) (runtime.Object, error) {
	fake, ok := c.cs.Discovery().(reactors)
	if !ok {
		return nil, errNoTransport
	}
	reply, err := fake.Invokes(action, empty)
	if reply == nil {
		reply = empty
	}
	return reply, err
}

// Get reads one object of a kind, such as "Pod", uncached.
func (c Client) Get(ctx context.Context, kind, namespace, name string) (runtime.Object, error) {
	get, err := reading("get", kind, namespace, name)
	if err != nil {
		return nil, err
	}
	return c.do(ctx, get, rest.Interface.Get, func(context.Context) (runtime.Object, error) {
		return c.react(clienttesting.NewGetAction(get.kind.Resource, get.namespace, name), get.kind.New())
	})
}

// List reads every page of a list, uncached, and returns its resourceVersion.
// The fake clientset ignores field selectors, so callers filter again.
func (c Client) List(ctx context.Context, kind, namespace string, opts metav1.ListOptions) ([]runtime.Object, string, error) {
	list, err := reading("list", kind, namespace, "")
	if err != nil {
		return nil, "", err
	}
	opts.Limit = pageSize
	var all []runtime.Object
	for restarts := 0; ; {
		items, page, err := c.page(ctx, list, opts)
		if opts.Continue != "" && restarts < maxRestarts && (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)) {
			all, opts.Continue = nil, ""
			restarts++
			continue
		}
		if err != nil {
			return nil, "", err
		}
		all = append(all, items...)
		switch page.GetContinue() {
		case "":
			return all, page.GetResourceVersion(), nil
		case opts.Continue:
			return nil, "", list.describe(errors.New("got the same page twice"))
		}
		opts.Continue = page.GetContinue()
	}
}

// FirstPage reads up to opts.Limit objects, and reports whether they are all.
func (c Client) FirstPage(ctx context.Context, kind, namespace string, opts metav1.ListOptions) (objects []runtime.Object, whole bool, err error) {
	list, err := reading("list", kind, namespace, "")
	if err != nil {
		return nil, false, err
	}
	objects, page, err := c.page(ctx, list, opts)
	return objects, err == nil && page.GetContinue() == "", err
}

func (c Client) page(ctx context.Context, list call, opts metav1.ListOptions) ([]runtime.Object, metav1.ListInterface, error) {
	reply, err := c.do(ctx, list,
		func(rc rest.Interface) *rest.Request { return rc.Get().VersionedParams(&opts, scheme.ParameterCodec) },
		func(context.Context) (runtime.Object, error) {
			action := clienttesting.NewListActionWithOptions(list.kind.Resource, list.kind.GroupVersionKind(), list.namespace, opts)
			return c.react(action, &metav1.List{})
		})
	if err != nil {
		return nil, nil, err
	}
	page, err := meta.ListAccessor(reply)
	if err != nil {
		return nil, nil, err
	}
	items, err := meta.ExtractList(reply)
	if opts.LabelSelector != "" && c.rest(list.kind) == nil {
		// The fake's reactors leave this to its typed clients.
		selector, _, _ := clienttesting.ExtractFromListOptions(opts)
		items = slices.DeleteFunc(items, func(o runtime.Object) bool { return !selector.Matches(labels.Set(o.(metav1.Object).GetLabels())) })
	}
	return items, page, err
}

// Watch starts a watch that lasts until it is stopped or ctx ends.
func (c Client) Watch(ctx context.Context, kind, namespace string, opts metav1.ListOptions) (w watch.Interface, err error) {
	call, err := reading("watch", kind, namespace, "")
	if err != nil {
		return nil, err
	}
	opts.Watch = true
	if rc := c.rest(call.kind); rc != nil {
		w, err = call.aim(rc.Get()).VersionedParams(&opts, scheme.ParameterCodec).Watch(ctx)
	} else if fake, ok := c.cs.Discovery().(reactors); ok {
		w, err = fake.InvokesWatch(clienttesting.NewWatchActionWithOptions(call.kind.Resource, call.namespace, opts))
	} else {
		err = errNoTransport
	}
	if err != nil {
		return nil, call.describe(err)
	}
	return w, nil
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
