package evictor

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/drainkit/drainkit/internal/kube"
	"github.com/drainkit/drainkit/taints"
)

// AddTaint puts a taint on a node, as [taints.Add] does, and reports whether it
// wrote. If someone else changes the node meanwhile, it starts again from their
// change. A NoExecute taint with no TimeAdded gets the current time.
func AddTaint(ctx context.Context, client Client, node string, taint corev1.Taint) (changed bool, err error) {
	return editTaints(ctx, client, node, func(list []corev1.Taint) ([]corev1.Taint, bool) {
		stamped := taint
		if isNoExecute(taint) && taint.TimeAdded.IsZero() {
			now := metav1.Now()
			stamped.TimeAdded = &now
		}
		return taints.Add(list, stamped)
	})
}

// RemoveTaint takes the taint with this key and effect off a node, and reports
// whether it wrote. Like [AddTaint], it loses no concurrent change.
func RemoveTaint(ctx context.Context, client Client, node string, taint corev1.Taint) (changed bool, err error) {
	return editTaints(ctx, client, node, func(list []corev1.Taint) ([]corev1.Taint, bool) {
		return taints.Remove(list, taint)
	})
}

func editTaints(ctx context.Context, client Client, name string, edit func([]corev1.Taint) ([]corev1.Taint, bool)) (bool, error) {
	var uid types.UID
	var changed bool
	err := kube.RetryOnConflict(func(again bool) error {
		node, err := client.Node(ctx, name)
		if err != nil {
			return err
		}
		if again && node.UID != uid {
			return fmt.Errorf("node %s was replaced while its taints were being changed", name)
		}
		uid = node.UID

		edited := node.DeepCopy()
		if edited.Spec.Taints, changed = edit(edited.Spec.Taints); changed {
			_, err = client.PatchNode(ctx, node, edited)
		}
		return err
	})
	return changed && err == nil, err
}
