package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Making a client sends nothing.
func TestOnlyALoopbackServerIsJoined(t *testing.T) {
	for server, allowed := range map[string]bool{"https://127.0.0.1:6443": true, "https://cluster.invalid:6443": false} {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		config := "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: '" + server + "'}}]}"
		if err := os.WriteFile(path, []byte("# test\n"+config), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := connect(path); (err == nil) != allowed || err != nil && !strings.Contains(err.Error(), "loopback") {
			t.Errorf("%s: %v", server, err)
		}
	}
}
