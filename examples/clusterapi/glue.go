package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/drain/preset"
	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

// stateAnnotation keeps the phase of a deletion on its Machine.
const stateAnnotation = "drainkit.io/deletion"

type machineReconciler struct {
	client    client.Client          // of the management cluster
	nodes     *reconciler.Reconciler // of the workload cluster
	telemetry *telemetry
}

func (r *machineReconciler) Reconcile(ctx context.Context, m *clusterv1.Machine) (reconcile.Result, error) {
	var cluster clusterv1.Cluster
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.ClusterName}, &cluster); err != nil {
		return reconcile.Result{}, fmt.Errorf("read the Machine's Cluster: %w", err)
	}
	old := m.DeepCopy()
	switch {
	case ptr.Deref(cluster.Spec.Paused, false), metav1.HasAnnotation(m.ObjectMeta, clusterv1.PausedAnnotation):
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
	d.Drainer.OnEvent = func(e drainer.Event) { r.telemetry.onDrain(d.Machine, e) }
	d.DeleteInstance = func(ctx context.Context) (bool, error) { return deleteInfrastructure(ctx, r.client, m) }
	result, err := r.nodes.StepDeletion(ctx, d)

	// The result holds even after an error.
	metav1.SetMetaDataAnnotation(&m.ObjectMeta, stateAnnotation, string(result.State))
	setDeleting(m, result, err)
	if result.Plan.Phase == lifecycle.PhaseDone {
		controllerutil.RemoveFinalizer(m, clusterv1.MachineFinalizer)
	}
	if err = errors.Join(err, r.save(ctx, old, m)); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: result.RequeueAfter}, nil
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
		Machine:           lifecycle.Machine{Namespace: m.Namespace, Name: m.Name, UID: m.UID},
		State:             []byte(m.Annotations[stateAnnotation]),
		PreTerminateHooks: hooks(m, clusterv1.PreTerminateDeleteHookAnnotationPrefix),
	}
	if cluster.DeletionTimestamp != nil {
		return d // The node goes with its cluster.
	}
	d.Machine.NodeName, d.Machine.ProviderID = m.Status.NodeRef.Name, m.Spec.ProviderID
	d.PreDrainHooks = hooks(m, clusterv1.PreDrainDeleteHookAnnotationPrefix)
	d.Policy.Drain.Skip = metav1.HasAnnotation(m.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation)
	d.Policy.Cordon.Skip = d.Policy.Drain.Skip
	d.Policy.VolumeWait.Skip = metav1.HasAnnotation(m.ObjectMeta, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation)
	d.Policy.VolumeWait.Timeout = seconds(m.Spec.Deletion.NodeVolumeDetachTimeoutSeconds)
	d.Policy.DeleteNode.Timeout = seconds(m.Spec.Deletion.NodeDeletionTimeoutSeconds)
	d.Drainer.Policy = preset.ClusterAPI(preset.ClusterAPIOptions{
		Rules: convertRules(rules), MachineLabels: m.Labels, ClusterLabels: cluster.Labels, MachineAnnotations: m.Annotations,
		DrainTimeout: seconds(m.Spec.Deletion.NodeDrainTimeoutSeconds), VolumeDetachTimeout: d.Policy.VolumeWait.Timeout,
	})
	return d
}

func convertRules(rules []clusterv1.MachineDrainRule) (converted []preset.MachineDrainRule) {
	for _, r := range rules {
		rule := preset.MachineDrainRule{Name: r.Name, Behavior: string(r.Spec.Drain.Behavior), Order: ptr.Deref(r.Spec.Drain.Order, 0)}
		for _, s := range r.Spec.Machines {
			rule.Machines = append(rule.Machines, preset.MachineSelector(s))
		}
		for _, s := range r.Spec.Pods {
			rule.Pods = append(rule.Pods, preset.PodSelector(s))
		}
		converted = append(converted, rule)
	}
	return converted
}

func hooks(m *clusterv1.Machine, prefix string) (names []string) {
	for name := range m.Annotations {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names
}

func seconds(n *int32) time.Duration { return time.Duration(ptr.Deref(n, 0)) * time.Second }
