package kube

import (
	"errors"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/drainkit/drainkit/internal/reply"
)

var (
	// ErrUnknownKind is the answer to a read of a kind that is not in package
	// kinds. No retry will mend it.
	ErrUnknownKind = errors.New("cannot read objects of kind")
	// ErrNotServed is a 404 that does not say that the object is gone. The server
	// may lack the kind or subresource, or a webhook or proxy may have answered.
	ErrNotServed = errors.New("got a 404 that is not the API server's for this object")
)

// decode returns the reply if it is what the call asked for. Decoding into a
// given type would take any JSON object, such as a login page's, for an empty one.
func (c call) decode(result rest.Result) (runtime.Object, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	reply, err := result.Get()
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		return nil, err
	}
	if err != nil || !c.isAnsweredBy(reply) {
		body, _ := result.Raw()
		return nil, fmt.Errorf("the reply is not what was asked for, and may be a proxy's: %.120q", body)
	}
	return reply, nil
}

func (c call) isAnsweredBy(reply runtime.Object) bool {
	if _, ok := reply.(*metav1.Status); ok || c.verb == "create" {
		return ok && (c.verb == "create" || c.verb == "delete")
	}
	want := c.kind.GroupVersionKind()
	if c.verb == "list" {
		want.Kind += "List"
	} else if obj, ok := reply.(metav1.Object); !ok || obj.GetName() != c.name {
		return false
	}
	got, _, err := scheme.Scheme.ObjectKinds(reply)
	return err == nil && got[0] == want
}

// describe adds the call to its error, and the permission if one is missing.
func (c call) describe(err error) error {
	what := strings.TrimSpace(c.verb + " " + path.Join(c.kind.Resource.Resource, c.subresource) + " " + c.name)
	if c.namespace != "" {
		what += " in namespace " + c.namespace
	}
	switch {
	case apierrors.IsNotFound(err) && !reply.ProvesGone(err, c.kind.Resource.GroupResource(), c.name):
		// Callers take NotFound as proof of absence, so this one is not wrapped.
		return fmt.Errorf("%s: %w: %s", what, ErrNotServed, err.Error())
	case reply.LacksPermission(err):
		return fmt.Errorf("missing permission to %s: %w", what, err)
	}
	return fmt.Errorf("%s: %w", what, err)
}
