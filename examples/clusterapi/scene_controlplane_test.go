//go:build controlplane

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	_ "sigs.k8s.io/cluster-api/version" // keeps the module that has the CRDs in go.mod
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

var plane *cp.Plane

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	os.Exit(cp.Main(m, &plane, cp.Options{}))
}

const (
	infraGroup = "infrastructure.cluster.x-k8s.io"
	infraCRD   = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: testmachines.` + infraGroup + `}
spec:
  group: ` + infraGroup + `
  scope: Namespaced
  names: {kind: TestMachine, plural: testmachines}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
)

// scene is a Cluster and a running manager with the published permissions. The
// plane is both its management and its workload cluster, under two identities.
type scene struct {
	*cp.Fixture
	t                    *testing.T
	admin                client.Client
	management, workload *cp.User
	registry             *prometheus.Registry
	stop                 func()
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{Fixture: plane.Fixture(t), t: t}
	scheme, err := newScheme()
	must(t, err)
	s.admin, err = client.New(plane.Config, client.Options{Scheme: scheme})
	must(t, err)
	s.installCRDs()
	s.create(&clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod"}, Spec: clusterv1.ClusterSpec{Paused: ptr.To(false)}})
	s.management = s.User("management", s.Rules("rbac.yaml", "drainkit-clusterapi-management")...)
	s.workload = s.User("workload", s.Rules("rbac.yaml", "drainkit-clusterapi-workload")...)
	s.start()
	t.Cleanup(func() {
		s.stop()
		for _, r := range append(s.management.Requests(), s.workload.Requests()...) {
			if r.Code == 403 || r.Code == 422 {
				t.Errorf("%s %s was answered %d", r.Verb, r.URI, r.Code)
			}
		}
	})
	return s
}

func readClusterAPI(t *testing.T, path string) string {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api").Output()
	must(t, err)
	data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), path))
	must(t, err)
	return string(data)
}

func (s *scene) installCRDs() {
	crds := []string{infraCRD}
	for _, name := range []string{"clusters", "machines", "machinedrainrules"} {
		crds = append(crds, readClusterAPI(s.t, "core/config/crd/bases/cluster.x-k8s.io_"+name+".yaml"))
	}
	for _, crd := range crds {
		err := s.Client.Discovery().RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
			SetHeader("Content-Type", "application/yaml").Body([]byte(crd)).Do(s.t.Context()).Error()
		must(s.t, client.IgnoreAlreadyExists(err))
	}
	for _, obj := range []client.Object{&clusterv1.Cluster{}, &clusterv1.Machine{}, &clusterv1.MachineDrainRule{}, infraMachine("")} {
		s.Eventually("the CRDs are served", func() bool {
			return apierrors.IsNotFound(s.admin.Get(s.t.Context(), client.ObjectKey{Namespace: s.Namespace, Name: "none"}, obj))
		})
	}
}

// start runs a manager that shares no memory with an earlier one.
func (s *scene) start() {
	ctx, cancel := context.WithCancel(context.Background())
	s.registry = prometheus.NewRegistry()
	o := options{management: s.management.Config, workload: s.workload.Config,
		namespace: s.Namespace, cluster: "prod", metricsAddress: "0", registry: s.registry}
	done := make(chan error, 1)
	go func() { done <- run(ctx, o); close(done) }()
	s.stop = func() { cancel(); must(s.t, <-done) }
}

func (s *scene) create(obj client.Object) {
	obj.SetNamespace(s.Namespace)
	must(s.t, s.admin.Create(s.t.Context(), obj))
}

// exists also refreshes obj.
func (s *scene) exists(obj client.Object) bool {
	err := s.admin.Get(s.t.Context(), client.ObjectKey{Namespace: s.Namespace, Name: obj.GetName()}, obj)
	must(s.t, client.IgnoreNotFound(err))
	return err == nil
}

func (s *scene) patch(obj client.Object, patch string) {
	obj.SetNamespace(s.Namespace)
	must(s.t, s.admin.Patch(s.t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func infraMachine(name string) *unstructured.Unstructured {
	var obj unstructured.Unstructured
	obj.SetAPIVersion(infraGroup + "/v1")
	obj.SetKind("TestMachine")
	obj.SetName(name)
	return &obj
}

// machine makes a node, its Machine and its infrastructure, all of one name.
func (s *scene) machine(annotations ...string) (*clusterv1.Machine, *cp.Node) {
	id := "test://" + s.Namespace
	node := s.Node("a", cp.NodeOptions{ProviderID: id})
	s.create(infraMachine(node.Name))
	m := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: node.Name}, Spec: clusterv1.MachineSpec{
		ClusterName: "prod", ProviderID: id, Bootstrap: clusterv1.Bootstrap{DataSecretName: ptr.To("bootstrap")},
		InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: infraGroup, Kind: "TestMachine", Name: node.Name},
	}}
	for _, key := range annotations {
		metav1.SetMetaDataAnnotation(&m.ObjectMeta, key, "")
	}
	s.create(m)
	must(s.t, s.admin.Status().Patch(s.t.Context(), m, client.RawPatch(types.MergePatchType, []byte(`{"status":{"nodeRef":{"name":"`+node.Name+`"}}}`))))
	s.Eventually("the Machine has its finalizer", func() bool { return s.exists(m) && len(m.Finalizers) > 0 })
	return m, node
}

func (s *scene) delete(obj client.Object) { must(s.t, s.admin.Delete(s.t.Context(), obj)) }

func (s *scene) awaitCondition(m *clusterv1.Machine, reason, text string) {
	s.t.Helper()
	var last metav1.Condition
	s.Eventually("the Deleting condition is "+reason+": "+text, func() bool {
		if !s.exists(m) {
			s.t.Fatal("the Machine is gone")
		}
		if c := meta.FindStatusCondition(m.Status.Conditions, clusterv1.MachineDeletingCondition); c != nil && *c != last {
			last = *c
			s.t.Log(c.Reason, c.Message)
		}
		return last.Reason == reason && strings.Contains(last.Message, text)
	})
}

func (s *scene) awaitGone(m *clusterv1.Machine, node *cp.Node) {
	s.t.Helper()
	s.Eventually("the Machine is gone", func() bool { return !s.exists(m) })
	if node.Get() != nil || s.exists(infraMachine(m.Name)) {
		s.t.Error("the node or the infrastructure outlived the Machine")
	}
}

func (s *scene) awaitEvent(m *clusterv1.Machine, reason string) {
	s.t.Helper()
	s.Eventually("the Machine has the Event "+reason, func() bool {
		events, err := s.Client.CoreV1().Events(s.Namespace).List(s.t.Context(),
			metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.uid=" + string(m.UID)})
		must(s.t, err)
		return len(events.Items) > 0
	})
}

// counter sums the series of a metric that have a label of this value.
func (s *scene) counter(name, value string) (sum float64) {
	families, err := s.registry.Gather()
	must(s.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if family.GetName() == name && label.GetValue() == value {
					sum += series.GetCounter().GetValue()
				}
			}
		}
	}
	return sum
}
