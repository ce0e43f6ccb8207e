//go:build controlplane

package main

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/drainkit/drainkit/internal/testing/controlplane"
)

func TestTaintsPreviewsALiveNodeWithReadRightsOnly(t *testing.T) {
	f := sharedPlane.Fixture(t)
	node := f.Node("a", controlplane.NodeOptions{})
	f.Pod("web")
	f.Pod("agent", controlplane.Tolerate(corev1.Toleration{Operator: corev1.TolerationOpExists}))
	f.WaitReady("web", 1)
	f.WaitReady("agent", 1)
	user := f.User("reader",
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}})

	const now = "2030-01-01T12:00:00Z"
	var out strings.Builder
	a := &app{stdout: &out, stderr: &out}
	args := []string{"taints", node.Name, "--kubeconfig", user.Kubeconfig, "--now", now, "--add", "a=b:NoExecute", "-o", "json"}
	if err := a.dispatch(t.Context(), commands, args); err != nil {
		t.Fatal(err)
	}
	if got := evictAts(t, out.String()); len(got) != 2 || got["web"] != now || got["agent"] != "null" {
		t.Errorf("evictAt = %v", got)
	}
	if requests := user.Requests(); len(requests) != 2 {
		t.Errorf("requests = %+v, want one get and one list", requests)
	}
}
