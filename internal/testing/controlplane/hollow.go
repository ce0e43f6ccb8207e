package controlplane

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

// HollowEnv names the variable that points at the hollow kubelet's binary.
const HollowEnv = "DRAINKIT_HOLLOW_KUBELET"

// nobody runs the hollow kubelets of tests that run as root.
const nobody = 65534

// installHollowKubelet returns a path from which the kubelet's user can run it.
func (s *supervisor) installHollowKubelet() (string, error) {
	path := os.Getenv(HollowEnv)
	if path == "" {
		return "", fmt.Errorf("%s is not set: run this test with .ci/controlplane, which builds the hollow kubelet", HollowEnv)
	}
	if os.Geteuid() != 0 {
		return path, nil
	}
	// A file that this process wrote could still be open in a child that is just
	// starting, and then could not be run.
	own := s.path("hollowkubelet")
	if out, err := exec.Command("install", "-m", "755", path, own).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return own, os.Chmod(s.dir, 0o711)
}

// startHollow returns once the node is Ready.
func (n *Node) startHollow() {
	f, procs := n.f, n.f.plane.procs
	f.t.Helper()
	binary, err := f.plane.hollowKubelet()
	f.must(err)
	n.dir, err = os.MkdirTemp(procs.dir, "") // short, as it holds sockets
	f.must(err)
	kubeconfig, events := filepath.Join(n.dir, hollow.KubeconfigFile), filepath.Join(n.dir, hollow.EventsFile)
	f.must(errors.Join(writeKubeconfig(kubeconfig, f.plane.Config), os.WriteFile(events, nil, 0o600)))
	n.registerDrivers()

	cmd := exec.Command(binary, n.dir)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		for _, path := range []string{n.dir, kubeconfig, events} {
			f.must(os.Chown(path, nobody, nobody))
		}
	}
	f.must(procs.run(n.Name, cmd))
	f.t.Cleanup(func() {
		if f.t.Failed() {
			f.t.Logf("on %s:\n%sits kubelet's log ends:\n%s", n.Name, n.Timeline(), procs.logTail(n.Name))
		}
	})
	n.await(corev1.NodeReady, corev1.ConditionTrue)
}

// writeSettings replaces the file in one step, as the kubelet may read it at any moment.
func writeSettings(dir string, settings hollow.Settings) error {
	text, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, hollow.SettingsFile)
	return errors.Join(os.WriteFile(path+".new", text, 0o600), os.Chmod(path+".new", 0o644), os.Rename(path+".new", path))
}
