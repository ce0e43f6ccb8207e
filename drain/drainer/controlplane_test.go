//go:build controlplane

package drainer_test

import (
	"errors"
	"flag"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

var plane *cp.Plane

func TestMain(m *testing.M) {
	// The scenarios mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(cp.Main(m, &plane, cp.Options{With: []string{"horizontalpodautoscaling"}}))
}

const (
	rbacFile     = "../../examples/drainctl/deploy/drain-rbac.yaml"
	requiredRole = "drainkit-drain"
	readsRole    = "drainkit-drain-reads"
)

// scene is a fixture with a node a to drain, and a user who has the published permissions.
type scene struct {
	*cp.Fixture
	eventLog
	t    *testing.T
	a    *cp.Node
	user *cp.User
}

func newScene(t *testing.T, moreRoles ...string) *scene {
	t.Parallel()
	f := plane.Fixture(t)
	s := &scene{Fixture: f, t: t, a: f.Node("a", cp.NodeOptions{Hollow: strings.Contains(t.Name(), "Hollow")})}
	user := f.User("drainer", f.Rules(rbacFile, append(moreRoles, requiredRole, readsRole)...)...)
	s.user = user
	t.Cleanup(func() {
		for _, r := range user.Requests() {
			if r.Code == http.StatusForbidden {
				t.Errorf("the published rules lack %s %s", r.Verb, r.Resource)
				return
			}
		}
	})
	return s
}

// deploy returns once the pods are Ready.
func (s *scene) deploy(app string, replicas int, opts ...cp.PodOption) {
	s.t.Helper()
	s.Deployment(app, replicas, opts...)
	s.WaitReady(app, replicas)
}

// spare adds a node for the replacements.
func (s *scene) spare() *cp.Node { return s.Node("b", cp.NodeOptions{}) }

func (s *scene) drainer(config drainer.Config) *drainer.Drainer {
	s.t.Helper()
	if config.Client == nil {
		config.Client = drainer.NewClient(s.user.Client)
	}
	if config.Policy.Deadline.IsZero() {
		config.Policy.Deadline = time.Now().Add(s.Timeout)
	}
	return s.newDrainer(s.t, config)
}

// run drains node a, and fails the test unless that ends with want.
func (s *scene) run(config drainer.Config, want error) drain.Plan {
	s.t.Helper()
	plan, err := s.drainer(config).Run(s.t.Context(), s.a.Name)
	if !errors.Is(err, want) || want == nil && plan.Outcome != drain.Drained {
		s.t.Fatalf("Run returned %v, want %v; plan: %s", err, want, plan.Message())
	}
	return plan
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// wantOnNode checks which workloads have a pod on node a.
func (s *scene) wantOnNode(apps ...string) {
	s.t.Helper()
	var got []string
	for _, pod := range s.PodsOn(s.a) {
		got = append(got, pod.Labels["app"])
	}
	if slices.Sort(got); !slices.Equal(got, apps) {
		s.t.Fatalf("pods on the node: %v, want %v", got, apps)
	}
}

// blocker returns the plan's blocker of a reason, whose chain and remedy must mention each text.
func (s *scene) blocker(plan drain.Plan, reason drain.Reason, mentions ...string) drain.Blocker {
	s.t.Helper()
	i := slices.IndexFunc(plan.Blockers, func(b drain.Blocker) bool { return b.Reason == reason })
	if i < 0 {
		s.t.Fatalf("no %s blocker in: %s", reason, plan.Message())
	}
	b := plan.Blockers[i]
	for _, text := range mentions {
		if !strings.Contains(b.String()+" "+b.Remedy, text) {
			s.t.Errorf("%q is not in: %v. %s", text, b, b.Remedy)
		}
	}
	return b
}

func (s *scene) patchBudget(name, spec string) {
	s.t.Helper()
	_, err := s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Patch(s.t.Context(), name,
		types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
	s.must(err)
}

func (s *scene) patchPod(name, metadata string) {
	s.t.Helper()
	_, err := s.Client.CoreV1().Pods(s.Namespace).Patch(s.t.Context(), name,
		types.MergePatchType, []byte(`{"metadata":`+metadata+`}`), metav1.PatchOptions{})
	s.must(err)
}

func app(name string) drain.Selector {
	return drain.Selector{Pods: labels.SelectorFromSet(labels.Set{"app": name})}
}

func states(plan drain.Plan) (list []drain.PodState) {
	for _, pod := range plan.Pods {
		list = append(list, pod.State)
	}
	return list
}
