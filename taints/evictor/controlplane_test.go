//go:build controlplane

package evictor_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/testing/controlplane"
	"github.com/drainkit/drainkit/taints"
	"github.com/drainkit/drainkit/taints/evictor"
)

func rule(resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: verbs}
}

// The rules of docs/rbac.md.
var (
	commonRules   = []rbacv1.PolicyRule{rule("nodes", "get", "patch"), rule("pods", "list")}
	deleteRules   = append(slices.Clip(commonRules), rule("pods/status", "patch"), rule("pods", "delete"))
	evictionRules = append(slices.Clip(commonRules), rule("pods/eviction", "create"))
)

// cluster is one real node. Its pods stop slowly, so that a deleted one can be inspected.
type cluster struct {
	*controlplane.Fixture
	t    *testing.T
	node *controlplane.Node
}

func newCluster(t *testing.T, plane *controlplane.Plane) *cluster {
	f := plane.Fixture(t)
	return &cluster{f, t, f.Node("a", controlplane.NodeOptions{StopDelay: time.Minute})}
}

func (c *cluster) run(name string, tolerations ...corev1.Toleration) *corev1.Pod {
	c.Pod(name, controlplane.Tolerate(tolerations...), func(p *corev1.PodTemplateSpec) {
		p.Spec.TerminationGracePeriodSeconds = ptr.To[int64](60)
	})
	return &c.WaitReady(name, 1)[0]
}

// replace swaps a pod for a new one of the same name.
func (c *cluster) replace(name string, tolerations ...corev1.Toleration) {
	must(c.t, c.Client.CoreV1().Pods(c.Namespace).Delete(c.t.Context(), name, *metav1.NewDeleteOptions(0)))
	c.run(name, tolerations...)
}

// setTaints leaves timeAdded unset, as kubectl does.
func (c *cluster) setTaints(keys ...string) {
	c.node.Update(func(n *corev1.Node) { n.Spec.Taints = newNode(keys...).Spec.Taints })
}

func (c *cluster) deleted(name string) bool {
	pod := c.GetPod(name)
	return pod == nil || pod.DeletionTimestamp != nil
}

func (c *cluster) wantKept(name string) {
	c.t.Helper()
	if c.deleted(name) {
		c.t.Fatalf("pod %s was deleted", name)
	}
}

func (c *cluster) wantDisrupted(name, reason string) {
	c.t.Helper()
	conditions := c.GetPod(name).Status.Conditions
	if !c.deleted(name) || !slices.ContainsFunc(conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && c.Reason == reason
	}) {
		c.t.Fatalf("pod %s: deleted %t, conditions %v", name, c.deleted(name), conditions)
	}
}

func (c *cluster) client(user string, rules []rbacv1.PolicyRule) evictor.Client {
	return evictor.NewClient(c.User(user, rules...).Client)
}

func (c *cluster) start(config evictor.Config) *evictor.Evictor {
	e, err := evictor.New(config)
	must(c.t, err)
	return e
}

func (c *cluster) step(e *evictor.Evictor) evictor.Result {
	c.t.Helper()
	result, err := e.Step(c.t.Context(), c.node.Name)
	must(c.t, err)
	return result
}

// keepsUntil steps until just past a deadline that should no longer count.
func (c *cluster) keepsUntil(e *evictor.Evictor, name string, deadline time.Time) {
	c.Consistently(name+" stays", time.Until(deadline)+sec, func() bool {
		c.step(e)
		return !c.deleted(name)
	})
}

func TestPlannerAgreesWithBuiltInController(t *testing.T) {
	c := newCluster(t, controlplane.New(t, controlplane.Options{}))
	for name, tolerations := range map[string][]corev1.Toleration{
		"untolerated":    {forever("a")},
		"forever":        {forever("")},
		"zero":           {seconds("", 0)},
		"negative":       {seconds("", -5)},
		"timed":          {seconds("", 4)},
		"minimum":        {seconds("a", 3600), seconds("b", 4)},
		"first-is-short": {seconds("a", 4), forever("")},
		"first-is-long":  {forever(""), seconds("a", 1)},
		"other-value":    {{Key: "a", Value: "x", Effect: "NoExecute"}, forever("b")},
		"other-effect":   {{Operator: "Exists", Effect: "NoSchedule"}},
	} {
		c.run(name, tolerations...)
	}
	pods, err := evictor.NewClient(c.Client).PodsOn(t.Context(), c.node.Name)
	must(t, err)
	tainted := time.Now()
	c.setTaints("a", "b")
	plan := taints.Planner{}.Plan(c.node.Get(), pods, taints.State{}, tainted)

	const slack = 3 * sec
	deletedAt := map[string]time.Time{}
	c.Eventually("the last deadline passes", func() bool {
		for _, pod := range c.PodsOn(c.node) {
			if _, known := deletedAt[pod.Name]; !known && pod.DeletionTimestamp != nil {
				deletedAt[pod.Name] = time.Now()
			}
		}
		return time.Since(tainted) > 4*sec+slack
	})
	if len(plan.Pods) != 10 || len(deletedAt) != 8 {
		t.Errorf("planned %d pods, of which %d were deleted", len(plan.Pods), len(deletedAt))
	}
	for _, d := range plan.Pods {
		at, deleted := deletedAt[d.Pod.Name]
		if deleted != d.Pending() || deleted && (at.Before(d.At) || at.Sub(d.At) > slack) {
			t.Errorf("%s: planned %v at %v, deleted at %v", d.Pod.Name, d.When, d.At, at)
		} else if deleted {
			c.wantDisrupted(d.Pod.Name, "DeletionByTaintManager")
		}
	}
}

func TestEvictorOnControlPlane(t *testing.T) {
	plane := controlplane.New(t, controlplane.Options{Without: []string{controlplane.TaintEviction}})
	for name, scenario := range map[string]func(*cluster){
		"removing the timed taint cancels":      cancels,
		"the deadline follows the state":        followsTheState,
		"a restart and failed deletes":          survivesRestartAndFailure,
		"a stale cache deletes nothing":         distrustsTheCache,
		"a pod replaced mid-step is spared":     sparesAReplacement,
		"a budget holds an eviction":            obeysABudget,
		"concurrent taint edits are all kept":   keepsConcurrentEdits,
		"a state is saved only on its own read": savesByCompareAndSwap,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(newCluster(t, plane))
		})
	}
}

func cancels(c *cluster) {
	c.run("p", forever("a"), seconds("b", 3))
	e := c.start(evictor.Config{Client: c.client("evictor", deleteRules)})
	c.setTaints("a", "b")
	deadline, ok := c.step(e).Plan.NextWake()
	if !ok {
		c.t.Fatal("nothing was scheduled")
	}
	c.setTaints("a")
	c.keepsUntil(e, "p", deadline)
}

func followsTheState(c *cluster) {
	c.run("p", seconds("a", 3600), seconds("b", 3))
	e := c.start(evictor.Config{Client: c.client("evictor", deleteRules)})
	c.setTaints("a", "b")
	short := c.step(e).Plan.Pods[0].At
	wantMovedBy := func(want time.Duration) {
		if got := c.step(e).Plan.Pods[0].At.Sub(short); got != want {
			c.t.Fatalf("the deadline moved by %v, want %v", got, want)
		}
	}
	c.setTaints("a")
	wantMovedBy(3597 * sec)
	c.keepsUntil(e, "p", short)

	pod := c.GetPod("p")
	pod.Spec.Tolerations[0] = seconds("a", 600)
	_, err := c.Client.CoreV1().Pods(c.Namespace).Update(c.t.Context(), pod, metav1.UpdateOptions{})
	must(c.t, err)
	wantMovedBy(597 * sec)

	c.setTaints("a", "b")
	wait := c.step(e).RequeueAfter
	c.wantKept("p")
	if wait > 3*sec {
		c.t.Fatalf("RequeueAfter = %v under the shorter taint", wait)
	}
	time.Sleep(wait)
	c.step(e)
	c.wantDisrupted("p", "DeletionByTaintManager")
}

func survivesRestartAndFailure(c *cluster) {
	c.run("p", seconds("a", 3))
	allowed := c.client("evictor", deleteRules)
	forbidden := c.client("cannot-delete", deleteRules[:len(deleteRules)-1])
	c.setTaints("a")
	deadline := c.step(c.start(evictor.Config{Client: allowed})).Plan.Pods[0].At

	client := &struct{ evictor.Client }{forbidden}
	restarted := c.start(evictor.Config{Client: client})
	time.Sleep(time.Until(deadline))
	for range 8 {
		result, err := restarted.Step(c.t.Context(), c.node.Name)
		if !strings.Contains(fmt.Sprint(err), "missing permission to delete pods") || result.RequeueAfter != retry {
			c.t.Fatalf("Step = %+v, %v", result, err)
		}
	}
	c.wantKept("p")
	client.Client = allowed
	c.step(restarted)
	c.wantDisrupted("p", "DeletionByTaintManager")
}

func distrustsTheCache(c *cluster) {
	old := c.run("p")
	c.setTaints("a")
	e := c.start(evictor.Config{Client: c.client("evictor", deleteRules), Cache: frozenListers(c.t, c.node.Get(), old)})
	c.setTaints()
	c.step(e)
	c.wantKept("p")

	c.replace("p", forever("a"))
	c.setTaints("a")
	c.step(e)
	c.wantKept("p")
}

// racingClient lets someone else act between the reads of a Step and its writes.
type racingClient struct {
	evictor.Client
	race func()
}

func (r racingClient) PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	defer r.race()
	return r.Client.PodsOn(ctx, node)
}

func sparesAReplacement(c *cluster) {
	client := c.client("evictor", append(slices.Clip(deleteRules), evictionRules...))
	c.run("p", seconds("a", 0))
	for _, call := range []string{"patch pods/status", "delete pods", "create pods/eviction"} {
		if call == "delete pods" {
			// With the condition in place, the delete is the first write.
			must(c.t, client.SetPodCondition(c.t.Context(), c.GetPod("p"), corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByTaintManager",
				LastTransitionTime: metav1.Now(),
			}))
		}
		c.setTaints("a")
		e := c.start(evictor.Config{
			Client:         racingClient{client, func() { c.replace("p", seconds("a", 0)) }},
			UseEvictionAPI: call == "create pods/eviction",
		})
		_, err := e.Step(c.t.Context(), c.node.Name)
		if !strings.Contains(fmt.Sprint(err), call) || !strings.Contains(strings.ToLower(fmt.Sprint(err)), "uid") {
			c.t.Errorf("error = %v, want %s to fail on the UID", err, call)
		}
		c.wantKept("p")
		if slices.ContainsFunc(c.GetPod("p").Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }) {
			c.t.Errorf("%s marked the replacement", call)
		}
	}
}

func savesByCompareAndSwap(c *cluster) {
	c.setTaints("a")
	e := c.start(evictor.Config{Client: racingClient{c.client("evictor", deleteRules), func() { c.setTaints() }}})
	_, err := e.Step(c.t.Context(), c.node.Name)
	if state, saved := c.node.Get().Annotations[taints.StateAnnotation]; saved || !apierrors.IsConflict(err) {
		c.t.Errorf("saved %q, error %v", state, err)
	}
}

func obeysABudget(c *cluster) {
	c.run("p")
	c.Budget("budget", "p", controlplane.MinAvailable("1"))
	var last evictor.EventKind
	e := c.start(evictor.Config{
		Client:         c.client("evictor", evictionRules),
		UseEvictionAPI: true,
		OnEvent:        func(e evictor.Event) { last = e.Kind },
	})
	c.setTaints("a")
	if result := c.step(e); last != evictor.Refused || result.RequeueAfter != retry {
		c.t.Fatalf("event %s, result %+v", last, result)
	}
	c.wantKept("p")
	must(c.t, c.Client.PolicyV1().PodDisruptionBudgets(c.Namespace).Delete(c.t.Context(), "budget", metav1.DeleteOptions{}))
	c.step(e)
	c.wantDisrupted("p", "EvictionByEvictionAPI")
}

func keepsConcurrentEdits(c *cluster) {
	client := c.client("tainter", commonRules[:1])
	c.setTaints("old-0", "old-1", "old-2", "old-3")
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			if _, err := evictor.AddTaint(c.t.Context(), client, c.node.Name, noExecute(fmt.Sprint("new-", i))); err != nil {
				c.t.Error(err)
			}
		})
		wg.Go(func() {
			if _, err := evictor.RemoveTaint(c.t.Context(), client, c.node.Name, noExecute(fmt.Sprint("old-", i))); err != nil {
				c.t.Error(err)
			}
		})
	}
	wg.Wait()
	var keys []string
	for _, taint := range c.node.Get().Spec.Taints {
		keys = append(keys, taint.Key)
	}
	if slices.Sort(keys); !slices.Equal(keys, []string{"new-0", "new-1", "new-2", "new-3"}) {
		c.t.Errorf("taints = %v", keys)
	}
}
