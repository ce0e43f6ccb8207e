package kube

import (
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// resource is one kind's typed client with its types erased.
type resource struct {
	name            string
	rest            rest.Interface
	newObj, newList func() runtime.Object
	get             func(context.Context, string) (runtime.Object, error)
	list            func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch           func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type pointer[T any] interface {
	*T
	runtime.Object
}

type typedClient[O, L any] interface {
	Get(context.Context, string, metav1.GetOptions) (O, error)
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func erase[O, L any, PO pointer[O], PL pointer[L]](name string, rc rest.Interface, c typedClient[PO, PL]) *resource {
	return &resource{
		name:    name,
		rest:    rc,
		newObj:  func() runtime.Object { return PO(new(O)) },
		newList: func() runtime.Object { return PL(new(L)) },
		get: func(ctx context.Context, name string) (runtime.Object, error) {
			return c.Get(ctx, name, metav1.GetOptions{})
		},
		list:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return c.List(ctx, o) },
		watch: c.Watch,
	}
}

// resource returns nil for a kind that no runner reads.
func (c Client) resource(kind, ns string) *resource {
	core, admission := c.cs.CoreV1(), c.cs.AdmissionregistrationV1()
	switch kind {
	case "Node":
		return erase[corev1.Node, corev1.NodeList]("nodes", core.RESTClient(), core.Nodes())
	case "Namespace":
		return erase[corev1.Namespace, corev1.NamespaceList]("namespaces", core.RESTClient(), core.Namespaces())
	case "Pod":
		return erase[corev1.Pod, corev1.PodList]("pods", core.RESTClient(), core.Pods(ns))
	case "Service":
		return erase[corev1.Service, corev1.ServiceList]("services", core.RESTClient(), core.Services(ns))
	case "PersistentVolumeClaim":
		return erase[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList](
			"persistentvolumeclaims", core.RESTClient(), core.PersistentVolumeClaims(ns))
	case "PersistentVolume":
		return erase[corev1.PersistentVolume, corev1.PersistentVolumeList](
			"persistentvolumes", core.RESTClient(), core.PersistentVolumes())
	case "DaemonSet":
		g := c.cs.AppsV1()
		return erase[appsv1.DaemonSet, appsv1.DaemonSetList]("daemonsets", g.RESTClient(), g.DaemonSets(ns))
	case "ReplicaSet":
		g := c.cs.AppsV1()
		return erase[appsv1.ReplicaSet, appsv1.ReplicaSetList]("replicasets", g.RESTClient(), g.ReplicaSets(ns))
	case "StatefulSet":
		g := c.cs.AppsV1()
		return erase[appsv1.StatefulSet, appsv1.StatefulSetList]("statefulsets", g.RESTClient(), g.StatefulSets(ns))
	case "PodDisruptionBudget":
		g := c.cs.PolicyV1()
		return erase[policyv1.PodDisruptionBudget, policyv1.PodDisruptionBudgetList](
			"poddisruptionbudgets", g.RESTClient(), g.PodDisruptionBudgets(ns))
	case "VolumeAttachment":
		g := c.cs.StorageV1()
		return erase[storagev1.VolumeAttachment, storagev1.VolumeAttachmentList](
			"volumeattachments", g.RESTClient(), g.VolumeAttachments())
	case "ValidatingWebhookConfiguration":
		return erase[admissionv1.ValidatingWebhookConfiguration, admissionv1.ValidatingWebhookConfigurationList](
			"validatingwebhookconfigurations", admission.RESTClient(), admission.ValidatingWebhookConfigurations())
	case "MutatingWebhookConfiguration":
		return erase[admissionv1.MutatingWebhookConfiguration, admissionv1.MutatingWebhookConfigurationList](
			"mutatingwebhookconfigurations", admission.RESTClient(), admission.MutatingWebhookConfigurations())
	}
	return nil
}
