//go:build controlplane

package drainer_test

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
	cp "github.com/drainkit/drainkit/internal/testing/controlplane"
)

// await steps the drain of node a until it reports the reason, and returns that blocker.
func (s *scene) await(config drainer.Config, reason drain.Reason, mentions ...string) drain.Blocker {
	s.t.Helper()
	var plan drain.Plan
	d := s.drainer(config)
	s.Eventually("the drain reports "+string(reason), func() bool {
		var err error
		plan, err = d.Step(s.t.Context(), s.a.Name)
		s.must(err)
		time.Sleep(200 * time.Millisecond)
		return slices.ContainsFunc(plan.Blockers, func(b drain.Blocker) bool { return b.Reason == reason })
	})
	return s.blocker(plan, reason, mentions...)
}

// paste gives a fix's command to a shell, as an administrator would.
func (s *scene) paste(b drain.Blocker, kind drain.FixKind) {
	s.t.Helper()
	i := slices.IndexFunc(b.Fixes, func(fix drain.Fix) bool { return fix.Kind == kind && fix.Command != "" })
	if i < 0 {
		s.t.Fatalf("%v has no command to %s: %+v", b, kind, b.Fixes)
	}
	bin, err := cp.BinDir()
	s.must(err)
	cmd := exec.CommandContext(s.t.Context(), "sh", "-c", b.Fixes[i].Command)
	cmd.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "KUBECONFIG=" + plane.Kubeconfig, "HOME=" + s.t.TempDir()}
	if out, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", b.Fixes[i].Command, err, out)
	}
}

// pair has two replicas of db on node a, of which one may go at a time.
func (s *scene) pair() {
	s.ReplicaSet("db", 2)
	s.WaitReady("db", 2)
	s.Budget("keep-db", "db", cp.MaxUnavailable("1"))
}

// split has db-0 on node a and db-1 on the node that it returns, of which one may go at a time.
func (s *scene) split() *cp.Node {
	s.StatefulSet("db", 1)
	s.WaitReady("db", 1)
	s.a.Update(func(node *corev1.Node) { node.Spec.Unschedulable = true })
	b := s.spare()
	_, err := s.Client.AppsV1().StatefulSets(s.Namespace).Patch(s.t.Context(), "db", types.MergePatchType, []byte(`{"spec":{"replicas":2}}`), metav1.PatchOptions{})
	s.must(err)
	s.WaitReady("db", 2)
	s.Budget("keep-db", "db", cp.MaxUnavailable("1"))
	return b
}

func (s *scene) awaitClosedBudget() {
	s.Eventually("the budget is closed", func() bool {
		budget, err := s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Get(s.t.Context(), "keep-db", metav1.GetOptions{})
		s.must(err)
		return budget.Status.DisruptionsAllowed == 0
	})
}

func TestEachPrintedCommandLetsThePodGo(t *testing.T) {
	single := func(s *scene) {
		s.deploy("db", 1)
		s.Budget(`it's $(all) "mine"; *`, "db", cp.MinAvailable("1"))
		s.spare()
	}
	unmanaged := drain.Policy{EvictUnmanaged: true}
	for name, c := range map[string]struct {
		reason drain.Reason
		fix    drain.FixKind
		policy drain.Policy
		build  func(*scene)
	}{
		"scale up":     {reason: drain.ReasonBudgetNeverAllows, fix: drain.FixScaleUp, build: single},
		"relax budget": {reason: drain.ReasonBudgetNeverAllows, fix: drain.FixRelaxBudget, build: single},
		"count bare pods": {drain.ReasonBudgetBroken, drain.FixRelaxBudget, unmanaged, func(s *scene) {
			s.Pod("db")
			s.Pod("db2", cp.Label("app", "db"))
			s.WaitReady("db", 2)
			s.Budget("keep-db", "db", cp.MaxUnavailable("1"))
		}},
		"free an unready bare pod": {drain.ReasonBudgetBroken, drain.FixAllowUnhealthy, unmanaged, func(s *scene) {
			s.Pod("db", cp.Annotate(cp.NeverReady, "true"))
			s.WaitPhase("db", 1, corev1.PodRunning)
			s.Budget("keep-db", "db", cp.MaxUnavailable("0"))
		}},
		"free unready replicas": {reason: drain.ReasonUnhealthyPods, fix: drain.FixAllowUnhealthy, build: func(s *scene) {
			s.Deployment("db", 2, cp.Annotate(cp.NeverReady, "true"))
			s.WaitPhase("db", 2, corev1.PodRunning)
			s.Budget("keep-db", "db", cp.MinAvailable("1"))
		}},
		"delete a duplicate": {reason: drain.ReasonBudgetOverlap, fix: drain.FixDeleteBudget, build: func(s *scene) {
			s.pair()
			s.Budget("again", "db", cp.MinAvailable("1"))
			s.spare()
		}},
		"delete an unmanaged pod": {reason: drain.ReasonRefused, fix: drain.FixDeletePod, build: func(s *scene) {
			s.Pod("db")
			s.WaitReady("db", 1)
		}},
		"delete an awaited pod": {drain.ReasonNotCompleted, drain.FixDeletePod, drain.Policy{StallAfter: time.Second, Filters: []drain.PodFilter{
			drain.PodFilterFunc(func(*corev1.Pod, drain.Context) drain.Verdict { return drain.Verdict{Decision: drain.WaitCompleted} })}}, func(s *scene) {
			s.Job("db")
			s.WaitReady("db", 1)
		}},
		"delete from a terminating namespace": {drain.ReasonEvictionFailing, drain.FixDeletePod, drain.Policy{StallAfter: time.Second}, func(s *scene) {
			s.deploy("db", 1)
			s.user = s.Admin("admin") // The 403 is no missing permission.
			s.must(s.Client.CoreV1().Namespaces().Delete(s.t.Context(), s.Namespace, metav1.DeleteOptions{}))
		}},
		"shorten a grace period": {drain.ReasonLongGrace, drain.FixShortenGrace, drain.Policy{StallAfter: time.Second}, func(s *scene) {
			s.deploy("db", 1, cp.Annotate(cp.StopDelay, "1h"), func(t *corev1.PodTemplateSpec) { t.Spec.TerminationGracePeriodSeconds = ptr.To[int64](7200) })
		}},
		"remove a gate": {reason: drain.ReasonGated, fix: drain.FixRemoveGates, build: func(s *scene) {
			s.pair()
			s.spare()
			_, err := s.Client.AppsV1().ReplicaSets(s.Namespace).Patch(s.t.Context(), "db", types.MergePatchType,
				[]byte(`{"spec":{"template":{"spec":{"schedulingGates":[{"name":"example.com/queue"}]}}}}`), metav1.PatchOptions{})
			s.must(err)
		}},
		"uncordon the other node": {reason: drain.ReasonOtherDrain, fix: drain.FixUncordon, build: func(s *scene) {
			b := s.split()
			s.Pod("stays", cp.OnNode(b))
			s.WaitReady("stays", 1)
			_, err := s.drainer(untilBlocked).Run(s.t.Context(), b.Name)
			if err == nil {
				s.t.Fatal("the other drain has ended")
			}
			s.awaitClosedBudget()
		}},
		"give up a replica's node": {reason: drain.ReasonReplicaNodeDown, fix: drain.FixOutOfService, build: func(s *scene) {
			s.split().Kill(time.Now())
			s.Node("c", cp.NodeOptions{})
			// As the node lifecycle controller would.
			pod := s.GetPod("db-1")
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
			_, err := s.Client.CoreV1().Pods(s.Namespace).UpdateStatus(s.t.Context(), pod, metav1.UpdateOptions{})
			s.must(err)
			s.awaitClosedBudget()
		}},
		"give up this node": {drain.ReasonStuckTerminating, drain.FixOutOfService, drain.Policy{StallAfter: time.Second}, func(s *scene) {
			s.deploy("db", 1, func(t *corev1.PodTemplateSpec) { t.Spec.TerminationGracePeriodSeconds = ptr.To[int64](1) })
			s.a.Kill(time.Now())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			// The pod garbage collector runs every 20 s.
			s.Timeout = 2 * time.Minute
			c.build(s)
			config := drainer.Config{Policy: c.policy}
			s.paste(s.await(config, c.reason), c.fix)
			s.run(config, nil)
			// An awaited pod is done once it has stopped, just before it is removed.
			s.Eventually("the node is empty", func() bool { return len(s.PodsOn(s.a)) == 0 })
		})
	}
}

func TestAQuotaThatRefusesTheReplacementIsQuoted(t *testing.T) {
	s := newScene(t)
	s.pair()
	s.spare()
	// No quota controller runs, so the test writes the status that admission reads.
	full := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
	quotas := s.Client.CoreV1().ResourceQuotas(s.Namespace)
	quota, err := quotas.Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "tight"}, Spec: corev1.ResourceQuotaSpec{Hard: full}}, metav1.CreateOptions{})
	s.must(err)
	quota.Status = corev1.ResourceQuotaStatus{Hard: full, Used: full}
	_, err = quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
	s.must(err)
	s.Eventually("the quota holds", func() bool {
		_, err := s.Client.CoreV1().Pods(s.Namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: s.Template("probe").Spec},
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	})

	s.await(drainer.Config{}, drain.ReasonNotCreated, "exceeded quota: tight", "ResourceQuota")
	s.must(quotas.Delete(t.Context(), "tight", metav1.DeleteOptions{}))
	s.run(drainer.Config{}, nil)
	s.wantOnNode()
}

// refuseEvictions has a webhook answer with the code that is stored, and allow on zero.
func (s *scene) refuseEvictions(code *atomic.Int32, pod string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: code.Load() == 0, Result: &metav1.Status{Code: code.Load(), Message: "the machine is migrating"}}
			_ = json.NewEncoder(w).Encode(review) // The server reports a broken reply.
		}
	}))
	s.t.Cleanup(server.Close)
	_, err := s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(s.t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "vm.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: ptr.To(registrationv1.SideEffectClassNone), FailurePolicy: ptr.To(registrationv1.Ignore),
			ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule: registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}}}},
		}}}, metav1.CreateOptions{})
	s.must(err)
	s.Eventually("the webhook is called", func() bool {
		return s.Client.CoreV1().Pods(s.Namespace).EvictV1(s.t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod},
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}) != nil
	})
}

func TestAWebhookThatDeniesIsToldFromOneThatDefers(t *testing.T) {
	s := newScene(t)
	s.user = s.Admin("admin") // The 403 is no missing permission.
	s.StatefulSet("vm", 1)
	s.WaitReady("vm", 1)
	var code atomic.Int32
	code.Store(http.StatusForbidden)
	s.refuseEvictions(&code, "vm-0")
	if b := s.await(drainer.Config{}, drain.ReasonEvictionFailing, "vm.example.com"); len(b.Fixes) != 1 || b.Fixes[0].Kind != drain.FixLiftAdmission {
		t.Errorf("fixes: %+v", b.Fixes)
	}

	code.Store(http.StatusTooManyRequests)
	s.await(drainer.Config{}, drain.ReasonEvictionDeferred, "the machine is migrating")
	defer time.AfterFunc(3*time.Second, func() { code.Store(0) }).Stop()
	s.run(drainer.Config{FailFast: true, Policy: drain.Policy{StallAfter: time.Second}}, nil)
	s.wantOnNode()
}
