//go:build controlplane

package adapter_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/examples/clusterapi/adapter"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
	"github.com/drainkit/drainkit/taints/evictor"
)

var plane *cp.Plane

func TestMain(m *testing.M) {
	os.Exit(cp.Main(m, &plane, cp.Options{Without: []string{cp.TaintEviction}}))
}

func connect(t *testing.T, config *rest.Config) *adapter.Client {
	config = rest.CopyConfig(config)
	config.Wrap(adapter.Transport)
	c, err := client.New(config, client.Options{})
	must(t, err)
	return adapter.New(c, c)
}

func TestALaggingBudgetDoesNotHoldAStep(t *testing.T) {
	f := plane.Fixture(t)
	a := f.Node("a", cp.NodeOptions{})
	f.Job("batch")
	pod := f.WaitReady("batch", 1)[0]
	// A Job has no scale subresource, so this budget's status never catches up.
	f.Budget("lagging", "batch", cp.MaxUnavailable("1"))

	user := f.Admin("drainer")
	var answers []error
	d, err := drainer.New(drainer.Config{Client: connect(t, user.Config), OnEvent: func(e drainer.Event) {
		if e.Kind == drainer.Rejected {
			answers = append(answers, e.Err)
		}
	}})
	must(t, err)
	plan, err := d.Step(t.Context(), a.Name)
	must(t, err)
	if sent := user.Count("create", "pods/eviction"); sent != 1 || len(answers) != 1 || plan.Outcome != drain.Blocked {
		t.Fatalf("%d evictions, answers %v, plan %s", sent, answers, plan.Message())
	}
	if delay, _ := apierrors.SuggestsClientDelay(answers[0]); delay == 0 || !apierrors.HasStatusCause(answers[0], policyv1.DisruptionBudgetCause) {
		t.Errorf("the answer lost its delay or cause: %v", answers[0])
	}

	// A plain client is still waiting to retry when its context ends.
	plain, err := client.New(user.Config, client.Options{})
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	if err := plain.SubResource("eviction").Create(ctx, &pod, &policyv1.Eviction{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a plain client answered %v", err)
	}
	if err := adapter.New(plain, plain).Evict(t.Context(), &policyv1.Eviction{ObjectMeta: pod.ObjectMeta}); !errors.Is(err, adapter.ErrNoTransport) {
		t.Errorf("an adapter over a plain client answered %v", err)
	}
}

func TestWritesPinWhatWasRead(t *testing.T) {
	f := plane.Fixture(t)
	a := f.Node("a", cp.NodeOptions{})
	f.Pod("web")
	pod := f.WaitReady("web", 1)[0]
	c, ctx := connect(t, plane.Config), t.Context()

	old := a.Get()
	changed := old.DeepCopy()
	changed.Spec.Unschedulable = true
	node, err := c.PatchNode(ctx, old, changed)
	must(t, err)
	ours := slices.ContainsFunc(node.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == drain.FieldManager })
	if !ours || !node.Spec.Unschedulable || changed.ResourceVersion != old.ResourceVersion {
		t.Errorf("patched node: %+v", node)
	}

	other := *metav1.NewPreconditionDeleteOptions("another")
	_, patchErr := c.PatchNode(ctx, old, changed)
	for what, err := range map[string]error{
		"patch":       patchErr,
		"delete node": c.DeleteNode(ctx, a.Name, other),
		"delete pod":  c.DeletePod(ctx, pod.Namespace, pod.Name, other),
		"evict":       c.Evict(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: &other}),
	} {
		if !apierrors.IsConflict(err) {
			t.Errorf("%s: got %v, want a conflict", what, err)
		}
	}
	replaced := pod.DeepCopy()
	replaced.UID = "another"
	if err := c.SetPodCondition(ctx, replaced, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}); err == nil {
		t.Error("the condition of another pod was set")
	}
	must(t, c.DeletePod(ctx, pod.Namespace, pod.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
	if got := f.GetPod("web"); got == nil || got.DeletionTimestamp != nil {
		t.Error("the pod was deleted")
	}
}

func TestTheEvictorRemovesAnIntolerantPod(t *testing.T) {
	f := plane.Fixture(t)
	a := f.Node("a", cp.NodeOptions{StopDelay: time.Minute})
	f.Pod("goes")
	f.Pod("stays", cp.Tolerate(corev1.Toleration{Operator: corev1.TolerationOpExists}))
	f.WaitReady("goes", 1)
	f.WaitReady("stays", 1)

	c := connect(t, plane.Config)
	_, err := evictor.AddTaint(t.Context(), c, a.Name, corev1.Taint{Key: "example.com/broken", Effect: corev1.TaintEffectNoExecute})
	must(t, err)
	e, err := evictor.New(evictor.Config{Client: c})
	must(t, err)
	_, err = e.Step(t.Context(), a.Name)
	must(t, err)
	goes := f.GetPod("goes")
	marked := slices.ContainsFunc(goes.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
	if goes.DeletionTimestamp == nil || !marked || f.GetPod("stays").DeletionTimestamp != nil {
		t.Errorf("pods: %+v", f.PodsOn(a))
	}
}
