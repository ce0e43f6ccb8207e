package main

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// deleteInfrastructure deletes the provider's machine and then the bootstrap
// config, and reports whether both are gone. It does not wait.
func deleteInfrastructure(ctx context.Context, c client.Client, m *clusterv1.Machine) (gone bool, err error) {
	for _, ref := range []clusterv1.ContractVersionedObjectReference{m.Spec.InfrastructureRef, m.Spec.Bootstrap.ConfigRef} {
		if !ref.IsDefined() {
			continue
		}
		// A kind that is not served says nothing about the instance.
		mapping, err := c.RESTMapper().RESTMapping(ref.GroupKind())
		if err != nil {
			return false, fmt.Errorf("delete %s %s: %w", ref.Kind, ref.Name, err)
		}
		var obj unstructured.Unstructured
		obj.SetGroupVersionKind(mapping.GroupVersionKind)
		obj.SetNamespace(m.Namespace)
		obj.SetName(ref.Name)
		if err := c.Delete(ctx, &obj); !isGone(err, ref.Name) {
			return false, err
		}
	}
	return true, nil
}

// isGone tells a missing object from the 404 of an API version that is no longer served.
func isGone(err error, name string) bool {
	var status *apierrors.StatusError
	return errors.As(err, &status) && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}
