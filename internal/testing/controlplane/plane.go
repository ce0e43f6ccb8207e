package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
)

// TaintEviction is the name of the built-in NoExecute controller, for [Options.Without].
const TaintEviction = "taint-eviction-controller"

// The node lifecycle controller is absent because nothing sends heartbeats, and
// the namespace controller so that a deleted namespace stays Terminating.
var defaultControllers = []string{
	"daemonset", "replicaset", "deployment", "statefulset", "job", "disruption", TaintEviction,
	"podgc", "garbagecollector", "persistentvolume-binder", "attachdetach", "pvc-protection",
	"pv-protection", "ephemeral-volume",
}

// Options picks the controllers of kube-controller-manager. The zero value runs
// those for workloads, budgets, taint eviction, garbage collection and volumes.
type Options struct {
	With    []string // further controllers
	Without []string // default controllers to leave off
}

// Plane is a running control plane.
type Plane struct {
	// Config and Client are an administrator's, with no client rate limit.
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of a file with the same identity.
	Kubeconfig string

	procs         *supervisor
	standIn       *standIn
	fixtures      atomic.Int64
	version       string // the API server's
	hollowKubelet func() (path string, err error)
}

// Main starts a plane, stores it in *plane, runs the tests, stops it and returns the exit code.
func Main(m *testing.M, plane **Plane, opts Options) int {
	p, err := Start(opts)
	if err != nil {
		fmt.Fprintln(os.Stderr, "control plane:", err)
		return 1
	}
	*plane = p
	code := m.Run()
	if err := p.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "control plane:", err)
		return 1
	}
	return code
}

// New starts a plane that lasts as long as the test.
func New(t testing.TB, opts Options) *Plane {
	t.Helper()
	p, err := Start(opts)
	if err != nil {
		t.Fatalf("control plane: %v", err)
	}
	t.Cleanup(func() {
		if err := p.Stop(); err != nil {
			t.Errorf("control plane: %v", err)
		}
	})
	return p
}

// Start returns once every component is at work.
func Start(opts Options) (*Plane, error) {
	for _, name := range opts.Without {
		if !slices.Contains(defaultControllers, name) {
			return nil, fmt.Errorf("cannot leave off %q: the default controllers are %v", name, defaultControllers)
		}
	}
	controllers := slices.DeleteFunc(slices.Concat(defaultControllers, opts.With),
		func(name string) bool { return slices.Contains(opts.Without, name) })
	procs, err := newSupervisor()
	if err != nil {
		return nil, err
	}
	p := &Plane{procs: procs, hollowKubelet: sync.OnceValues(procs.installHollowKubelet)}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	err = p.startAPIServer(ctx)
	if err == nil {
		err = p.startControllers(ctx, controllers)
	}
	if err == nil {
		p.standIn, err = startStandIn(ctx, p.Client)
	}
	if err != nil {
		return nil, errors.Join(err, p.Stop())
	}
	return p, nil
}

// Stop ends the processes and removes their files. It reports any that had crashed.
func (p *Plane) Stop() error {
	if p.standIn != nil {
		p.standIn.stop()
	}
	return p.procs.stop()
}

func (p *Plane) startAPIServer(ctx context.Context) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token, path := rand.Text(), p.procs.path
	etcd, peer := fmt.Sprint("http://127.0.0.1:", ports[0]), fmt.Sprint("http://127.0.0.1:", ports[1])
	host := fmt.Sprint("https://127.0.0.1:", ports[2])
	if err := errors.Join(
		os.WriteFile(path("sa.key"), key, 0o600),
		os.WriteFile(path("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
		os.WriteFile(path("audit.yaml"), []byte(auditPolicy), 0o600),
	); err != nil {
		return err
	}
	if err := p.procs.start("etcd", "--data-dir="+path("etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls="+peer,
		"--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer); err != nil {
		return err
	}
	if err := p.procs.start("kube-apiserver", "--etcd-servers="+etcd, "--cert-dir="+path("certs"),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", ports[2]),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.77.0.0/16",
		"--token-auth-file="+path("tokens.csv"), "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer="+host, "--service-account-key-file="+path("sa.key"),
		"--service-account-signing-key-file="+path("sa.key"),
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--audit-policy-file="+path("audit.yaml"), "--audit-log-path="+path(auditLog),
		"--audit-log-maxsize=10000"); err != nil {
		return err
	}
	p.Config = &rest.Config{Host: host, BearerToken: token, QPS: -1, WarningHandler: rest.NoWarnings{}}
	if err := p.await(ctx, "kube-apiserver", func() error {
		if p.Config.CAData, err = os.ReadFile(path("certs/apiserver.crt")); err != nil {
			return err
		}
		if p.Client, err = newClient(p.Config); err != nil {
			return err
		}
		return p.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	}); err != nil {
		return err
	}
	version, err := p.Client.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	// A build may add a suffix, which would make this a pre-release.
	p.version, _, _ = strings.Cut(version.GitVersion, "-")
	p.Kubeconfig = path("admin.kubeconfig")
	return writeKubeconfig(p.Kubeconfig, p.Config)
}

func (p *Plane) startControllers(ctx context.Context, controllers []string) error {
	common := []string{"--kubeconfig=" + p.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--kube-api-qps=500", "--kube-api-burst=500"}
	if err := p.procs.start("kube-scheduler", common...); err != nil {
		return err
	}
	if err := p.procs.start("kube-controller-manager", append(common,
		"--controllers="+strings.Join(controllers, ","), "--pvclaimbinder-sync-period=1s",
		"--flex-volume-plugin-dir="+p.procs.path("flex"))...); err != nil {
		return err
	}

	// Neither serves a health check without a port, so each gets an object to react to.
	probe := metav1.ObjectMeta{Name: "probe"}
	pods, budgets := p.Client.CoreV1().Pods(metav1.NamespaceSystem), p.Client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceSystem)
	pod := &corev1.Pod{ObjectMeta: probe, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}}}
	if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return err
	}
	if _, err := budgets.Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: probe}, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := p.await(ctx, "kube-scheduler", func() error {
		pod, err := pods.Get(ctx, probe.Name, metav1.GetOptions{})
		if err == nil && len(pod.Status.Conditions) == 0 {
			return errors.New("it has not looked at a new pod")
		}
		return err
	}); err != nil {
		return err
	}
	if err := p.await(ctx, "kube-controller-manager", func() error {
		budget, err := budgets.Get(ctx, probe.Name, metav1.GetOptions{})
		if err == nil && budget.Status.ObservedGeneration == 0 && slices.Contains(controllers, "disruption") {
			return errors.New("it has not looked at a new budget")
		}
		return err
	}); err != nil {
		return err
	}
	return errors.Join(pods.Delete(ctx, probe.Name, metav1.DeleteOptions{}), budgets.Delete(ctx, probe.Name, metav1.DeleteOptions{}))
}

// await polls until ready returns nil, and gives up at once if a child has crashed.
func (p *Plane) await(ctx context.Context, name string, ready func() error) error {
	for {
		err := ready()
		switch {
		case err == nil:
			return nil
		case p.procs.crashed() != nil:
			return fmt.Errorf("%s did not become ready", name)
		case ctx.Err() != nil:
			return fmt.Errorf("%s did not become ready: %w; its log ends:\n%s", name, err, p.procs.logTail(name))
		}
		time.Sleep(pollInterval)
	}
}

// newClient uses protobuf, but leaves config fit for clients of custom resources.
func newClient(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfig(config)
}
