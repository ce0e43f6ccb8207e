package adapter

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/taints/evictor"
)

const pageSize = 500

// Read implements drainer.Reader. It returns every page of a list, or an error.
func (c *Client) Read(ctx context.Context, q drain.Query) (objects []runtime.Object, err error) {
	err = once(ctx, "read "+q.String(), func(ctx context.Context) (err error) {
		if q.Name != "" {
			objects, err = get(ctx, c.live, q)
			return err
		}
		opts := client.ListOptions{Limit: pageSize}
		if selector := q.ListOptions().FieldSelector; selector != "" {
			if opts.FieldSelector, err = fields.ParseSelector(selector); err != nil {
				return err
			}
		}
		for {
			page, next, err := list(ctx, c.live, q, opts)
			objects = append(objects, page...)
			if opts.Continue = next; err != nil || next == "" {
				return err
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return objects, nil
}

// Reader is the Config.Cache of any of the three runners.
type Reader interface {
	drainer.Reader
	evictor.Reader
}

// Cache returns a runner's Config.Cache over a controller-runtime cache. It serves
// only the given kinds, since asking for any other would start an informer.
// drain.KindAttachment saves the most, as VolumeAttachments cannot be listed by node.
// An evictor asks for drain.KindNode and drain.KindPod.
func Cache(cache client.Reader, kinds ...drain.Kind) Reader {
	return cacheReader{cache, slices.Clone(kinds)}
}

type cacheReader struct {
	cache client.Reader
	kinds []drain.Kind
}

func (r cacheReader) Read(ctx context.Context, q drain.Query) ([]runtime.Object, error) {
	// An informer that may not list never syncs, and would hold the call for ever.
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	switch {
	case !slices.Contains(r.kinds, q.Kind):
		return nil, drainer.ErrNotCached
	case q.Name != "":
		return get(ctx, r.cache, q)
	}
	// A field selector would need an index, and a Reader may return too much.
	objects, _, err := list(ctx, r.cache, q, client.ListOptions{})
	return objects, err
}

func get(ctx context.Context, from client.Reader, q drain.Query) ([]runtime.Object, error) {
	obj, err := empty[client.Object](q.Kind, "")
	if err != nil {
		return nil, err
	}
	err = from.Get(ctx, client.ObjectKey{Namespace: q.Namespace, Name: q.Name}, obj)
	if apierrors.IsUnexpectedServerError(err) {
		return nil, err
	}
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return []runtime.Object{obj}, nil
}

func list(ctx context.Context, from client.Reader, q drain.Query, opts client.ListOptions) (objects []runtime.Object, next string, err error) {
	page, err := empty[client.ObjectList](q.Kind, "List")
	if err != nil {
		return nil, "", err
	}
	opts.Namespace = q.Namespace
	if opts.LabelSelector, err = labels.Parse(q.Labels); err != nil {
		return nil, "", err
	}
	if err := from.List(ctx, page, &opts); err != nil {
		return nil, "", err
	}
	objects, err = meta.ExtractList(page)
	return objects, page.GetContinue(), err
}

func empty[T runtime.Object](kind drain.Kind, suffix string) (T, error) {
	gvk := kind.GroupVersionKind()
	gvk.Kind += suffix
	obj, _ := scheme.Scheme.New(gvk)
	typed, ok := obj.(T)
	if !ok || kind == "" {
		return typed, fmt.Errorf("cannot read objects of kind %q", kind)
	}
	return typed, nil
}
