package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/adapter/controllerruntime"
	"github.com/drainkit/drainkit/drain/preset"
	"github.com/drainkit/drainkit/examples/clusterapi/adapter"
	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

type machineReconciler struct {
	client client.Client          // of the management cluster
	live   client.Reader          // the same, uncached
	nodes  *reconciler.Reconciler // of the workload cluster
}

func (r *machineReconciler) Reconcile(ctx context.Context, m *clusterv1.Machine) (reconcile.Result, error) {
	var cluster clusterv1.Cluster
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.ClusterName}, &cluster); err != nil {
		return reconcile.Result{}, fmt.Errorf("read the Machine's Cluster: %w", err)
	}
	old := m.DeepCopy()
	switch {
	case paused(&cluster, m):
		return reconcile.Result{}, nil
	case m.DeletionTimestamp == nil:
		controllerutil.AddFinalizer(m, clusterv1.MachineFinalizer)
		return reconcile.Result{}, r.save(ctx, old, m)
	case !controllerutil.ContainsFinalizer(m, clusterv1.MachineFinalizer):
		return reconcile.Result{}, nil
	}
	var rules clusterv1.MachineDrainRuleList
	if err := r.client.List(ctx, &rules, client.InNamespace(m.Namespace)); err != nil {
		return reconcile.Result{}, err
	}

	d := deletionOf(m, &cluster, rules.Items)
	if infrastructureGoing(ctx, r.client, m) {
		d.Policy.Cordon.Skip, d.Policy.Drain.Skip, d.Policy.VolumeWait.Skip = true, true, true
	}
	d.DeleteInstance = func(ctx context.Context) (bool, error) { return deleteInfrastructure(ctx, r.client, m) }
	d.Store = controllerruntime.NewStore(r.client, r.live, m, drain.ProgressAnnotation)
	result, err := r.nodes.StepDeletion(ctx, d)
	old.ResourceVersion = m.ResourceVersion // The Store may have written.

	// The result holds even after an error.
	metav1.SetMetaDataAnnotation(&m.ObjectMeta, lifecycle.DeletionAnnotation, result.State)
	setDeleting(m, result, err)
	if result.Plan.Phase == lifecycle.PhaseDone {
		controllerutil.RemoveFinalizer(m, clusterv1.MachineFinalizer)
	}
	if err = errors.Join(err, r.save(ctx, old, m)); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: result.RequeueAfter}, nil
}

func paused(cluster *clusterv1.Cluster, m *clusterv1.Machine) bool {
	return ptr.Deref(cluster.Spec.Paused, false) || metav1.HasAnnotation(m.ObjectMeta, clusterv1.PausedAnnotation)
}

// save pins the version that was read, so a stale pass cannot overwrite a newer state.
func (r *machineReconciler) save(ctx context.Context, old, m *clusterv1.Machine) (err error) {
	if !equality.Semantic.DeepEqual(old.Status, m.Status) {
		stored := m.DeepCopy()
		err = r.client.Status().Patch(ctx, stored, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}))
		old.ResourceVersion, m.ResourceVersion = stored.ResourceVersion, stored.ResourceVersion
	}
	if err == nil && !equality.Semantic.DeepEqual(old.ObjectMeta, m.ObjectMeta) {
		err = r.client.Patch(ctx, m, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}))
	}
	return client.IgnoreNotFound(err)
}

func deletionOf(m *clusterv1.Machine, cluster *clusterv1.Cluster, rules []clusterv1.MachineDrainRule) reconciler.Deletion {
	d := reconciler.Deletion{
		Machine: lifecycle.Machine{Namespace: m.Namespace, Name: m.Name, UID: m.UID, NodeName: m.Status.NodeRef.Name, ProviderID: m.Spec.ProviderID},
		State:   m.Annotations[lifecycle.DeletionAnnotation],
	}
	d.Policy, d.Hooks, d.Drain = preset.ClusterAPIDeletion(preset.ClusterAPIOptions{
		Rules: adapter.DrainRules(rules), MachineLabels: m.Labels, ClusterLabels: cluster.Labels, MachineAnnotations: m.Annotations,
		DrainTimeout: seconds(m.Spec.Deletion.NodeDrainTimeoutSeconds), VolumeDetachTimeout: seconds(m.Spec.Deletion.NodeVolumeDetachTimeoutSeconds),
	}, seconds(m.Spec.Deletion.NodeDeletionTimeoutSeconds))
	if cluster.DeletionTimestamp != nil {
		// The node goes with its cluster.
		d.Machine.NodeName, d.Machine.ProviderID, d.Hooks.PreDrain = "", "", nil
	}
	return d
}

func seconds(n *int32) time.Duration { return time.Duration(ptr.Deref(n, 0)) * time.Second }
