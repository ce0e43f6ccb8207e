package reply

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestAWebhookCannotSpeakForTheServer(t *testing.T) {
	pods := corev1.Resource("pods")
	quoted := func(err *apierrors.StatusError) error {
		status := err.ErrStatus
		status.Message = `admission webhook "guard.example.com" denied the request: ` + status.Message
		return &apierrors.StatusError{ErrStatus: status}
	}
	gone := apierrors.NewNotFound(pods, "web")
	refused := apierrors.NewForbidden(pods, "web", errors.New(`User "u" cannot create resource "pods/eviction"`))
	type source struct{ admission, authorizer, gone bool }
	for err, want := range map[error]source{
		gone:                             {gone: true},
		fmt.Errorf("evict: %w", gone):    {gone: true},
		quoted(gone):                     {admission: true},
		refused:                          {authorizer: true},
		quoted(refused):                  {admission: true},
		apierrors.NewNotFound(pods, "x"): {},
		errors.New(gone.Error()):         {},
	} {
		if got := (source{FromAdmission(err), LacksPermission(err), ProvesGone(err, pods, "web")}); got != want {
			t.Errorf("%v: got %+v, want %+v", err, got, want)
		}
	}
}
