package controlplane

import (
	"context"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const attacherFinalizer = prefix + "/attacher"

// attachmentPhase keys the time at which an attach or a detach was first seen.
type attachmentPhase struct {
	uid       types.UID
	detaching bool
}

// syncAttachment works for dead nodes too, since a real attacher runs elsewhere.
func (s *standIn) syncAttachment(ctx context.Context, t task) error {
	cached, err := s.attachments.Get(t.attachment)
	if err != nil {
		return err
	}
	a := cached.DeepCopy()
	phase := attachmentPhase{a.UID, a.DeletionTimestamp != nil}
	s.mu.Lock()
	if s.attaching[phase].IsZero() {
		s.attaching[phase] = time.Now()
	}
	since := s.attaching[phase]
	driver, known := s.drivers[a.Spec.Attacher]
	var failure string
	if k := s.kubelets[a.Spec.NodeName]; k != nil {
		failure, known = k.detachError, true
	}
	s.mu.Unlock()

	api, held := s.client.StorageV1().VolumeAttachments(), slices.Contains(a.Finalizers, attacherFinalizer)
	switch {
	case !known:
	case !phase.detaching && !held:
		a.Finalizers = append(a.Finalizers, attacherFinalizer)
		_, err = api.Update(ctx, a, metav1.UpdateOptions{})
	case !phase.detaching:
		if !a.Status.Attached && s.due(t, since.Add(driver.AttachDelay)) {
			a.Status.Attached = true
			_, err = api.UpdateStatus(ctx, a, metav1.UpdateOptions{})
		}
	case !held || !s.due(t, since.Add(driver.DetachDelay)):
	case failure != "":
		s.due(t, time.Now().Add(pollInterval))
		if a.Status.DetachError == nil || a.Status.DetachError.Message != failure {
			a.Status.DetachError = &storagev1.VolumeError{Time: metav1.Now(), Message: failure}
			_, err = api.UpdateStatus(ctx, a, metav1.UpdateOptions{})
		}
	default:
		a.Finalizers = slices.DeleteFunc(a.Finalizers, func(f string) bool { return f == attacherFinalizer })
		_, err = api.Update(ctx, a, metav1.UpdateOptions{})
	}
	return err
}
