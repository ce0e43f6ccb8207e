package controlplane

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// BinEnv names the variable that points at a directory of control-plane binaries.
const BinEnv = "DRAINKIT_CONTROLPLANE_BIN"

// installDir is where .ci/controlplane installs, below the cache directory.
const installDir = "drainkit/controlplane-1.34.3/bin"

// BinDir returns the directory of the binaries, or an error that says how to get them.
func BinDir() (string, error) {
	dir := os.Getenv(BinEnv)
	if dir == "" {
		cache := os.Getenv("XDG_CACHE_HOME")
		if cache == "" {
			cache = filepath.Join(os.Getenv("HOME"), ".cache")
		}
		dir = filepath.Join(cache, installDir)
	}
	var missing []string
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return "", fmt.Errorf("%s not found in %s: run .ci/controlplane to install them, or set %s",
			strings.Join(missing, ", "), dir, BinEnv)
	}
	return dir, nil
}

// watchdogScript is told the live children, a line at a time. Its input closes
// however the test process ends, even by a panic or SIGKILL.
const watchdogScript = `trap '' INT TERM HUP QUIT
pids=
while read -r line; do pids=$line; done
if [ -n "$pids" ]; then kill -9 $pids; sleep 1; fi
rm -rf "$1"`

// supervisor owns the child processes and their temporary directory.
type supervisor struct {
	bin, dir string
	watchdog *exec.Cmd
	leash    io.WriteCloser
	exited   sync.WaitGroup

	mu       sync.Mutex
	live     map[string]*os.Process
	stopping bool
	crashes  error
}

func newSupervisor() (*supervisor, error) {
	bin, err := BinDir()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "drainkit-controlplane-")
	if err != nil {
		return nil, err
	}
	s := &supervisor{bin: bin, dir: dir, live: map[string]*os.Process{}}
	s.watchdog = exec.Command("sh", "-c", watchdogScript, "watchdog", dir)
	if s.leash, err = s.watchdog.StdinPipe(); err == nil {
		err = s.watchdog.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return s, nil
}

func (s *supervisor) path(name string) string { return filepath.Join(s.dir, name) }

func (s *supervisor) start(name string, args ...string) error {
	return s.run(name, exec.Command(filepath.Join(s.bin, name), args...))
}

func (s *supervisor) run(name string, cmd *exec.Cmd) error {
	log, err := os.Create(s.path(name + ".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, s.dir
	// Inherited proxy, ETCD_* or in-cluster variables could point a child away from loopback.
	cmd.Env = []string{"HOME=" + s.dir, "PATH=" + os.Getenv("PATH")}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live[name] = cmd.Process
	s.exited.Go(func() {
		err := cmd.Wait()
		s.mu.Lock()
		defer s.mu.Unlock()
		_, wanted := s.live[name]
		delete(s.live, name)
		_ = s.tellWatchdog()
		if wanted && !s.stopping {
			crash := fmt.Errorf("%s exited early; its log ends:\n%s", name, s.logTail(name))
			s.crashes = errors.Join(s.crashes, crash, err)
		}
	})
	return s.tellWatchdog()
}

// signal reaches one child, if it runs. A child that is killed has not crashed.
func (s *supervisor) signal(name string, signal os.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.live[name]; p != nil {
		_ = p.Signal(signal) // fails only if it has just exited
	}
	if signal == os.Kill {
		delete(s.live, name)
	}
}

func (s *supervisor) tellWatchdog() error {
	var pids []any
	for _, p := range s.live {
		pids = append(pids, p.Pid)
	}
	_, err := fmt.Fprintln(s.leash, pids...)
	return err
}

func (s *supervisor) logTail(name string) []byte {
	log, _ := os.ReadFile(s.path(name + ".log"))
	return log[max(0, len(log)-2000):]
}

// crashed reports the children that ended without being told to.
func (s *supervisor) crashed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.crashes
}

func (s *supervisor) stop() error {
	s.mu.Lock()
	s.stopping = true
	for _, p := range s.live {
		_ = p.Kill() // fails only if it has just exited
	}
	s.mu.Unlock()
	s.exited.Wait()
	return errors.Join(s.crashed(), s.leash.Close(), s.watchdog.Wait())
}

// freePorts returns n distinct loopback ports that were free a moment ago.
func freePorts(n int) ([]int, error) {
	var ports []int
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports = append(ports, l.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
