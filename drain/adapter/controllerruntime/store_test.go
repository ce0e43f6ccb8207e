package controllerruntime_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/drainkit/drainkit/drain/adapter/controllerruntime"
)

func TestASaveThatGetsNoAnswerFails(t *testing.T) {
	machine := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "m"}}
	silent := interceptor.NewClient(fake.NewFakeClient(machine), interceptor.Funcs{
		Patch: func(ctx context.Context, _ client.WithWatch, _ client.Object, _ client.Patch, _ ...client.PatchOption) error {
			<-ctx.Done()
			return ctx.Err()
		}})
	synctest.Test(t, func(t *testing.T) {
		for _, hostWaits := range []time.Duration{time.Second, time.Hour} {
			ctx, cancel := context.WithTimeout(t.Context(), hostWaits)
			start := time.Now()
			err := controllerruntime.NewStore(silent, silent, machine, "k").Save(ctx, nil, nil, []byte("one"))
			cancel()
			if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took > time.Minute {
				t.Errorf("the host waits %v: error %v after %v", hostWaits, err, took)
			}
		}
	})
}
