package controlplane

import (
	"strings"
	"testing"
)

func TestMissingBinariesAreNamed(t *testing.T) {
	t.Setenv(BinEnv, t.TempDir())
	_, err := Start(Options{})
	if err == nil || !strings.Contains(err.Error(), "etcd, kube-apiserver") || !strings.Contains(err.Error(), ".ci/controlplane") {
		t.Errorf("got %v, want the missing binaries and how to install them", err)
	}
}
