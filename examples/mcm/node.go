package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/lifecycle"
)

// What MCM reads and writes on a Node.
const (
	nodeFinalizer        = "node.machine.sapcloud.io/machine-controller"
	notManagedAnnotation = "node.machine.sapcloud.io/not-managed-by-mcm"
	startupTaint         = "node.gardener.cloud/critical-components-not-ready"
	terminatingCondition = corev1.NodeConditionType("Terminating")
	unhealthyConditions  = "KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable"
)

func startupGates(m *v1alpha1.Machine) *lifecycle.StartupGates {
	gates := &lifecycle.StartupGates{Taints: []string{startupTaint}}
	for kind := range strings.SplitSeq(ptr.Deref(configOf(m).NodeConditions, unhealthyConditions), ",") {
		gates.Conditions = append(gates.Conditions, corev1.NodeConditionType(kind))
	}
	return gates
}

// markTerminating tells other controllers that the Machine's node is going, and why.
func (h *host) markTerminating(ctx context.Context, m *v1alpha1.Machine) error {
	machine := machineOf(m)
	if machine.NodeName == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	node, err := h.nodes.Get(ctx, machine.NodeName, metav1.GetOptions{})
	if err == nil && machine.Matches(node) &&
		!slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == terminatingCondition }) {
		now := metav1.NewTime(h.clock.Now())
		c := corev1.NodeCondition{Type: terminatingCondition, Status: corev1.ConditionTrue, Reason: "ScaleDown",
			Message: "Machine " + m.Name + " is being deleted", LastHeartbeatTime: now, LastTransitionTime: now}
		if m.Status.CurrentStatus.Phase == v1alpha1.MachineFailed {
			c.Reason = "Unhealthy"
		}
		node.Status.Conditions = append(node.Status.Conditions, c)
		_, err = h.nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("set the node's condition %s: %w", terminatingCondition, err)
	}
	return nil
}
