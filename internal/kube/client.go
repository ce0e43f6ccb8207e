// Package kube is the runners' access to the API server.
//
// client-go retries any answer that carries Retry-After up to ten times, which
// holds an eviction for 100 s and then loses the answer. Calls here are made
// once, and the caller decides when to try again. The fake clientset has no
// REST client, so there the typed calls are used instead.
package kube

import (
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// FieldManager is the name under which the server records our writes.
const FieldManager = "drainkit"

// Client wraps a real or fake clientset.
type Client struct {
	cs kubernetes.Interface
}

// New returns a Client over cs.
func New(cs kubernetes.Interface) Client { return Client{cs: cs} }

// isReal reports whether rc can send requests. The fake's is a typed nil.
func isReal(rc rest.Interface) bool {
	c, ok := rc.(*rest.RESTClient)
	return rc != nil && (!ok || c != nil)
}

// once finishes a request that is sent a single time.
func once(r *rest.Request, resource, namespace string) *rest.Request {
	return r.UseProtobufAsDefault().NamespaceIfScoped(namespace, namespace != "").Resource(resource).MaxRetries(0)
}

// describe adds the call to its error, and the permission if one is missing.
func describe(err error, verb, resource, namespace, name string) error {
	if err == nil {
		return nil
	}
	call := strings.TrimSpace(verb + " " + resource + " " + name)
	if namespace != "" {
		call += " in namespace " + namespace
	}
	// Callers take NotFound as proof of absence, so a proxy's 404 must not pass for one.
	if apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err) {
		return fmt.Errorf("%s: got a 404 that is not the API server's: %s", call, err.Error())
	}
	if IsMissingPermission(err) {
		return fmt.Errorf("missing permission to %s: %w", call, err)
	}
	return fmt.Errorf("%s: %w", call, err)
}

// IsMissingPermission reports whether the authorizer refused a call. Admission
// also answers 403, and only the authorizer's wording tells the two apart.
func IsMissingPermission(err error) bool {
	if !apierrors.IsForbidden(err) {
		return false
	}
	msg := err.Error()
	return strings.Contains(msg, " cannot ") && strings.Contains(msg, ` resource "`)
}
