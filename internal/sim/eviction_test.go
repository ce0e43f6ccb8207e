//go:build controlplane

package sim_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/kube"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// answer is all of a reply that a client can act on.
func answer(err error) string {
	var api apierrors.APIStatus
	if !errors.As(err, &api) {
		return fmt.Sprint(err)
	}
	status := api.Status()
	text := fmt.Sprint(status.Code, " ", status.Reason)
	if d := status.Details; d != nil {
		for _, cause := range d.Causes {
			text += " " + string(cause.Type)
		}
		if d.RetryAfterSeconds > 0 {
			text += fmt.Sprint(" retry after ", d.RetryAfterSeconds)
		}
	}
	return text
}

func fate(pod *corev1.Pod) string {
	switch {
	case pod == nil:
		return "gone"
	case pod.DeletionGracePeriodSeconds != nil:
		return fmt.Sprint("grace ", *pod.DeletionGracePeriodSeconds)
	}
	return "untouched"
}

// TestEvictionAnswers sends the same evictions to the model and to the API
// server. Pods stop slowly and are not replaced, so that neither side moves.
func TestEvictionAnswers(t *testing.T) {
	type request struct {
		pod  int
		opts metav1.DeleteOptions
	}
	type budget = policyv1.PodDisruptionBudgetSpec
	one, both := []request{{}}, []request{{pod: 0}, {pod: 1}}
	withSelector := func(spec budget, selector *metav1.LabelSelector) budget { spec.Selector = selector; return spec }
	alwaysAllow := cp.MinAvailable("2")
	alwaysAllow.UnhealthyPodEvictionPolicy = ptr.To(policyv1.AlwaysAllow)
	graceOf := func(seconds int64) metav1.DeleteOptions { return metav1.DeleteOptions{GracePeriodSeconds: &seconds} }

	for name, c := range map[string]struct {
		// kind owns the two pods. The first is unready, or Pending, if so marked.
		kind             string
		unready, pending bool
		dropNamespace    bool
		budgets          []budget
		requests         []request
	}{
		"no budget":                  {requests: both},
		"room for one":               {budgets: []budget{cp.MinAvailable("1")}, requests: both},
		"maxUnavailable":             {kind: "ReplicaSet", budgets: []budget{cp.MaxUnavailable("1")}, requests: both},
		"a percentage rounds up":     {kind: "ReplicaSet", budgets: []budget{cp.MinAvailable("60%")}, requests: one},
		"two budgets":                {budgets: []budget{cp.MinAvailable("0"), cp.MinAvailable("0")}, requests: one},
		"empty selector":             {budgets: []budget{withSelector(cp.MinAvailable("2"), &metav1.LabelSelector{})}, requests: one},
		"maxUnavailable, bare pods":  {budgets: []budget{cp.MaxUnavailable("1")}, requests: one},
		"maxUnavailable, no scale":   {kind: "Job", budgets: []budget{cp.MaxUnavailable("1")}, requests: one},
		"neither min nor max":        {budgets: []budget{{}}, requests: one},
		"pending pod":                {pending: true, budgets: []budget{cp.MinAvailable("2")}, requests: both},
		"unready, budget met":        {unready: true, budgets: []budget{cp.MinAvailable("1")}, requests: both},
		"unready, budget not met":    {unready: true, budgets: []budget{cp.MinAvailable("2")}, requests: both},
		"unready, AlwaysAllow":       {unready: true, budgets: []budget{alwaysAllow}, requests: both},
		"wrong UID burns the budget": {budgets: []budget{cp.MinAvailable("1")}, requests: []request{{opts: *metav1.NewPreconditionDeleteOptions("other")}, {pod: 1}}},
		"dry run spends nothing":     {budgets: []budget{cp.MinAvailable("1")}, requests: []request{{opts: metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}, {pod: 1}}},
		"grace 0":                    {budgets: []budget{cp.MinAvailable("1")}, requests: []request{{opts: graceOf(0)}, {pod: 1, opts: graceOf(0)}, {}}},
		"terminating pod again":      {budgets: []budget{cp.MinAvailable("1")}, requests: []request{{}, {opts: graceOf(60)}, {opts: graceOf(25)}}},
		"terminating namespace":      {dropNamespace: true, requests: one},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := plane.Fixture(t)
			node := f.Node("a", cp.NodeOptions{StopDelay: time.Hour})
			ready := 2
			switch c.kind {
			case "ReplicaSet":
				f.ReplicaSet("app", 2)
			case "Job":
				f.Job("app")
				ready = 1
			default:
				first := []cp.PodOption{cp.Label("app", "app")}
				if c.unready {
					first, ready = append(first, cp.Annotate(cp.NeverReady, "true")), 1
				}
				if c.pending {
					first, ready = append(first, cp.RequestCPU("1000")), 1
				}
				f.Pod("app-0", first...)
				f.Pod("app-1", cp.Label("app", "app"))
				if c.unready {
					f.WaitPhase("app", 2, corev1.PodRunning)
				}
			}
			f.WaitReady("app", ready)
			node.Update(func(n *corev1.Node) { n.Spec.Unschedulable = true })
			var actual, model []string
			for i, spec := range c.budgets {
				s := f.Budget(fmt.Sprint("b", i), "app", spec).Status
				actual = append(actual, fmt.Sprint(s.ExpectedPods, s.DesiredHealthy, s.CurrentHealthy, s.DisruptionsAllowed, s.ObservedGeneration))
			}
			if c.dropNamespace {
				must(t, f.Client.CoreV1().Namespaces().Delete(t.Context(), f.Namespace, metav1.DeleteOptions{}))
				f.Eventually("admission knows", func() bool {
					_, err := f.Client.CoreV1().ConfigMaps(f.Namespace).Create(t.Context(),
						&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "c"}}, metav1.CreateOptions{})
					return apierrors.IsForbidden(err)
				})
			}

			pods, m := f.Pods("app"), mirror(t, f)
			for _, b := range m.Budgets {
				s := b.Status
				model = append(model, fmt.Sprint(s.ExpectedPods, s.DesiredHealthy, s.CurrentHealthy, s.DisruptionsAllowed, s.ObservedGeneration))
			}
			for _, r := range c.requests {
				name := pods[r.pod].Name
				e := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: name}, DeleteOptions: &r.opts}
				actual = append(actual, answer(kube.New(f.Client).Evict(t.Context(), e)), fate(f.GetPod(name)))
				model = append(model, answer(m.Evict(e)), fate(m.Pods.Get(f.Namespace, name)))
				m.Advance(0)
			}
			t.Logf("%q", actual)
			if diff := cmp.Diff(actual, model); diff != "" {
				t.Errorf("(-real +model):\n%s", diff)
			}
		})
	}
}
