package drain

import (
	"cmp"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Kind is a kind of API object that a plan reads. Later releases may add more.
type Kind string

// The kinds that a Snapshot holds.
const (
	KindNode               Kind = "Node"
	KindNamespace          Kind = "Namespace"
	KindPod                Kind = "Pod"
	KindBudget             Kind = "PodDisruptionBudget"
	KindDaemonSet          Kind = "DaemonSet"
	KindReplicaSet         Kind = "ReplicaSet"
	KindStatefulSet        Kind = "StatefulSet"
	KindClaim              Kind = "PersistentVolumeClaim"
	KindVolume             Kind = "PersistentVolume"
	KindAttachment         Kind = "VolumeAttachment"
	KindService            Kind = "Service"
	KindValidatingWebhooks Kind = "ValidatingWebhookConfiguration"
	KindMutatingWebhooks   Kind = "MutatingWebhookConfiguration"
)

// GroupVersionKind returns the version of k that a Snapshot takes.
func (k Kind) GroupVersionKind() schema.GroupVersionKind {
	gv := corev1.SchemeGroupVersion
	switch k {
	case KindBudget:
		gv = policyv1.SchemeGroupVersion
	case KindDaemonSet, KindReplicaSet, KindStatefulSet:
		gv = appsv1.SchemeGroupVersion
	case KindAttachment:
		gv = storagev1.SchemeGroupVersion
	case KindValidatingWebhooks, KindMutatingWebhooks:
		gv = admissionv1.SchemeGroupVersion
	}
	return gv.WithKind(string(k))
}

// identify returns no metadata for nil and for types that a Snapshot ignores.
func identify(obj runtime.Object) (Kind, *metav1.ObjectMeta) {
	switch o := obj.(type) {
	case *corev1.Pod:
		return identified(KindPod, o)
	case *corev1.Node:
		return identified(KindNode, o)
	case *corev1.Namespace:
		return identified(KindNamespace, o)
	case *policyv1.PodDisruptionBudget:
		return identified(KindBudget, o)
	case *appsv1.DaemonSet:
		return identified(KindDaemonSet, o)
	case *appsv1.ReplicaSet:
		return identified(KindReplicaSet, o)
	case *appsv1.StatefulSet:
		return identified(KindStatefulSet, o)
	case *corev1.PersistentVolumeClaim:
		return identified(KindClaim, o)
	case *corev1.PersistentVolume:
		return identified(KindVolume, o)
	case *storagev1.VolumeAttachment:
		return identified(KindAttachment, o)
	case *corev1.Service:
		return identified(KindService, o)
	case *admissionv1.ValidatingWebhookConfiguration:
		return identified(KindValidatingWebhooks, o)
	case *admissionv1.MutatingWebhookConfiguration:
		return identified(KindMutatingWebhooks, o)
	}
	return "", nil
}

func identified[T any, P interface {
	*T
	metav1.ObjectMetaAccessor
}](kind Kind, obj P) (Kind, *metav1.ObjectMeta) {
	if obj == nil {
		return "", nil
	}
	return kind, obj.GetObjectMeta().(*metav1.ObjectMeta)
}

// Ref names an API object.
type Ref struct {
	Kind      Kind      `json:"kind"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

// RefTo returns the Ref of an object, or the zero Ref if it is of no known Kind.
func RefTo(obj runtime.Object) Ref {
	kind, m := identify(obj)
	if m == nil {
		return Ref{}
	}
	return Ref{Kind: kind, Namespace: m.Namespace, Name: m.Name, UID: m.UID}
}

// String returns text such as "Pod default/web-1".
func (r Ref) String() string { return string(r.Kind) + " " + r.path() }

func (r Ref) path() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

// Compare orders refs by kind, namespace and name.
func (r Ref) Compare(o Ref) int {
	return cmp.Or(cmp.Compare(r.Kind, o.Kind), cmp.Compare(r.Namespace, o.Namespace), cmp.Compare(r.Name, o.Name))
}
