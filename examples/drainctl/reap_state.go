package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/drainkit/drainkit/internal/kube"
	"github.com/drainkit/drainkit/internal/reply"
)

const (
	reapStateKey     = "history"
	reapStateTimeout = 45 * time.Second
)

// reapState keeps the recent deletions in a ConfigMap, as a reconciler.HistoryStore.
type reapState struct {
	namespace, name string
	api             typedcorev1.ConfigMapInterface
	// optional means that the user did not name the ConfigMap, so a missing
	// permission is only a warning, and memory serves from then on.
	optional bool
	warnings io.Writer
	inMemory bool
	memory   []byte
}

// parseReapState returns nil for an empty flag.
func parseReapState(flag string) (*reapState, error) {
	if flag == "" {
		return nil, nil
	}
	namespace, name, _ := strings.Cut(flag, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, usagef("--state %q: expected NAMESPACE/NAME", flag)
	}
	return &reapState{namespace: namespace, name: name}, nil
}

func (s *reapState) Load(ctx context.Context) ([]byte, error) {
	if s.inMemory {
		return s.memory, nil
	}
	ctx, cancel := context.WithTimeout(ctx, reapStateTimeout)
	defer cancel()
	switch stored, err := s.api.Get(ctx, s.name, metav1.GetOptions{}); {
	case err == nil:
		s.memory = []byte(stored.Data[reapStateKey])
	case apierrors.IsNotFound(err):
		s.memory = nil
	default:
		return s.memory, s.excuse(err)
	}
	return s.memory, nil
}

func (s *reapState) Save(ctx context.Context, old, data []byte) error {
	if !s.inMemory {
		if err := s.excuse(s.swap(ctx, old, data)); err != nil {
			return err
		}
	}
	s.memory = data
	return nil
}

func (s *reapState) swap(ctx context.Context, old, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, reapStateTimeout)
	defer cancel()
	raced := apierrors.NewConflict(corev1.Resource("configmaps"), s.name, errors.New("another run deleted a node meanwhile"))
	stored, err := s.api.Get(ctx, s.name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		created := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.name}, Data: map[string]string{reapStateKey: string(data)}}
		_, err = s.api.Create(ctx, created, metav1.CreateOptions{FieldManager: kube.FieldManager})
		if apierrors.IsAlreadyExists(err) {
			return raced
		}
		return err
	case err != nil:
		return err
	case stored.Data[reapStateKey] != string(old):
		return raced
	case stored.Data == nil:
		stored.Data = map[string]string{}
	}
	stored.Data[reapStateKey] = string(data)
	_, err = s.api.Update(ctx, stored, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	return err
}

func (s *reapState) excuse(err error) error {
	if err == nil {
		return nil
	}
	if !s.optional || !reply.LacksPermission(err) {
		return fmt.Errorf("ConfigMap %s/%s: %w", s.namespace, s.name, err)
	}
	s.inMemory = true
	fmt.Fprintln(s.warnings, "warning: the rate limit holds only within this run:", escape(err.Error()))
	return nil
}
