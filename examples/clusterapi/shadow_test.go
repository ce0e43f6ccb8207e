package main

import (
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/drainkit/drainkit/drain/adapter/controllerruntime"
	"github.com/drainkit/drainkit/drain/drainer"
)

func TestTheShadowLogsADifferenceAndWritesNothing(t *testing.T) {
	scheme, err := newScheme()
	must(t, err)
	m := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "m", DeletionTimestamp: ptr.To(metav1.Now()), Finalizers: []string{clusterv1.MachineFinalizer}}}
	m.Spec.ClusterName, m.Status.NodeRef.Name = "prod", "a"
	// cluster-api evicts a failed DaemonSet pod, and then each of its successors.
	agent := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "agent",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "DaemonSet", Name: "agent", Controller: ptr.To(true)}}},
		Spec: corev1.PodSpec{NodeName: "a"}, Status: corev1.PodStatus{Phase: corev1.PodFailed}}
	c := fake.NewClientBuilder().WithScheme(scheme).
		WithObjects(m, agent, &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "prod"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(client.Object) []string { return []string{"a"} }).Build()
	// With no writer, a write would panic.
	r := &shadowReconciler{c, drainer.Config{Client: controllerruntime.FromClient(nil, c)}, map[types.NamespacedName]*machineShadow{}}

	var logged string
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { logged += line }, funcr.Options{}))
	request := reconcile.Request{NamespacedName: client.ObjectKeyFromObject(m)}
	_, err = r.Reconcile(ctx, request)
	must(t, err)
	must(t, c.Delete(ctx, agent))
	_, err = r.Reconcile(ctx, request)
	must(t, err)
	if !strings.Contains(logged, "WouldKeep") || !strings.Contains(logged, "DaemonSet agent would put it back") {
		t.Error(logged)
	}
}
