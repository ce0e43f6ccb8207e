package preset_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/preset"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type edit = func(*corev1.Pod)

// pod returns a running pod of the ReplicaSet "live".
func pod(name string, edits ...edit) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{},
			Annotations: map[string]string{}, CreationTimestamp: metav1.NewTime(now.Add(-10 * time.Minute))},
		Spec:   corev1.PodSpec{NodeName: "n"},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: ptr.To(metav1.NewTime(now.Add(-10 * time.Minute)))},
	}
	owner("apps/v1", "ReplicaSet", "live")(p)
	for _, e := range edits {
		e(p)
	}
	return p
}

func owner(apiVersion, kind, name string) edit {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, Controller: ptr.To(true)}}
	}
}
func label(key, value string) edit      { return func(p *corev1.Pod) { p.Labels[key] = value } }
func annotation(key, value string) edit { return func(p *corev1.Pod) { p.Annotations[key] = value } }
func volume(source corev1.VolumeSource) edit {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: source})
	}
}
func deleted(ago time.Duration) edit {
	return func(p *corev1.Pod) {
		p.DeletionTimestamp, p.DeletionGracePeriodSeconds = ptr.To(metav1.NewTime(now.Add(-ago))), ptr.To[int64](30)
	}
}
func bare(p *corev1.Pod)      { p.OwnerReferences = nil }
func failed(p *corev1.Pod)    { p.Status.Phase = corev1.PodFailed }
func critical(p *corev1.Pod)  { p.Spec.PriorityClassName = "system-node-critical" }
func system(p *corev1.Pod)    { p.Namespace = "kube-system" }
func tolerant(p *corev1.Pod)  { p.Spec.Tolerations = []corev1.Toleration{{Operator: "Exists"}} }
func dayOld(p *corev1.Pod)    { p.CreationTimestamp = metav1.NewTime(now.Add(-24 * time.Hour)) }
func unstarted(p *corev1.Pod) { p.Status.StartTime = nil }

var (
	daemon   = owner("apps/v1", "DaemonSet", "live")
	orphan   = owner("apps/v1", "DaemonSet", "gone")
	emptyDir = volume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	mirror   = annotation(corev1.MirrorPodAnnotationKey, "x")
	guarded  = label("budget", "closed")
)

func node(conditions ...corev1.NodeCondition) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Status: corev1.NodeStatus{Conditions: conditions}}
}

func condition(kind corev1.NodeConditionType, status corev1.ConditionStatus, ago time.Duration) corev1.NodeCondition {
	return corev1.NodeCondition{Type: kind, Status: status, LastTransitionTime: metav1.NewTime(now.Add(-ago))}
}

func snapshot(n *corev1.Node, pods ...*corev1.Pod) *drain.Snapshot {
	objects := []runtime.Object{n}
	for _, namespace := range []string{"default", "kube-system"} {
		live := metav1.ObjectMeta{Namespace: namespace, Name: "live"}
		objects = append(objects, &appsv1.DaemonSet{ObjectMeta: live}, &appsv1.ReplicaSet{ObjectMeta: live},
			&policyv1.PodDisruptionBudget{ObjectMeta: live, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector("budget", "closed")}})
	}
	for _, p := range pods {
		objects = append(objects, p)
	}
	return drain.NewSnapshot(objects...)
}

func selector(key, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
}

func plan(t *testing.T, policy drain.Policy, n *corev1.Node, pods ...*corev1.Pod) drain.Plan {
	t.Helper()
	p, err := policy.Plan(snapshot(n, pods...), "n", drain.Progress{}, now)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func actions(p drain.Plan) string {
	var out []string
	for _, a := range p.Actions {
		s := string(a.Kind) + " " + a.Pod.Name
		if a.GraceSeconds != nil {
			s += fmt.Sprintf(" %ds", *a.GraceSeconds)
		}
		out = append(out, s)
	}
	return strings.Join(out, ", ")
}

func everyPreset(peer bool) map[string]drain.Policy {
	return map[string]drain.Policy{
		"kubectl":            preset.Kubectl(preset.KubectlOptions{IgnoreDaemonSets: true, PeerVerdicts: peer}),
		"cluster-api":        preset.ClusterAPI(preset.ClusterAPIOptions{PeerVerdicts: peer}),
		"mcm":                preset.MCM(preset.MCMOptions{PeerVerdicts: peer}),
		"karpenter":          preset.Karpenter(preset.KarpenterOptions{PeerVerdicts: peer}),
		"cluster-autoscaler": preset.ClusterAutoscaler(preset.ClusterAutoscalerOptions{PeerVerdicts: peer}),
	}
}

func TestVerdicts(t *testing.T) {
	type autoscaler = preset.ClusterAutoscalerOptions
	own, peer := everyPreset(false), everyPreset(true)
	kubectl, capi, mcm, karpenter, ca := own["kubectl"], own["cluster-api"], own["mcm"], own["karpenter"], own["cluster-autoscaler"]
	safe := func(value string) edit { return annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", value) }
	hold := func(value string) edit { return annotation("karpenter.sh/do-not-disrupt", value) }
	dsEviction := func(value string) edit {
		return annotation("cluster-autoscaler.kubernetes.io/enable-ds-eviction", value)
	}
	rules := func(rules ...preset.MachineDrainRule) drain.Policy {
		return preset.ClusterAPI(preset.ClusterAPIOptions{Rules: rules, MachineLabels: map[string]string{"pool": "a"}})
	}
	waitBriefly := preset.Kubectl(preset.KubectlOptions{SkipWaitForDeleteTimeout: time.Second})

	for _, c := range []struct {
		policy drain.Policy
		pod    *corev1.Pod
		want   string
	}{
		{preset.Kubectl(preset.KubectlOptions{}), pod("kubectl refuses a DaemonSet pod", daemon), "Refuse DaemonSet"},
		{kubectl, pod("kubectl refuses an orphan", orphan), "Refuse Unmanaged"},
		{kubectl, pod("kubectl refuses emptyDir", emptyDir), "Refuse LocalStorage"},
		{kubectl, pod("kubectl evicts a finished bare pod", bare, failed), "Evict Finished"},
		{kubectl, pod("kubectl skips a failed DaemonSet pod", daemon, failed), "Skip DaemonSet"},
		{peer["kubectl"], pod("kubectl itself evicts it", daemon, failed), "Evict Finished"},
		{waitBriefly, pod("kubectl drops a fraction of a second", deleted(1999*time.Millisecond)), "Evict Default"},
		{waitBriefly, pod("kubectl stops waiting", deleted(2*time.Second)), "Skip LongTerminating"},
		{preset.Kubectl(preset.KubectlOptions{PodSelector: labels.Set{"a": "b"}.AsSelector()}), pod("kubectl selects", bare), "Skip Selector"},

		{capi, pod("cluster-api forces", bare, emptyDir), "Evict Default"},
		{capi, pod("cluster-api reads its label", label("cluster.x-k8s.io/drain", "Wait-Completed")), "WaitCompleted DrainLabel"},
		{capi, pod("cluster-api skips a failed DaemonSet pod", daemon, failed), "Skip DaemonSet"},
		{peer["cluster-api"], pod("cluster-api itself evicts it", daemon, failed), "Evict Default"},
		{rules(preset.MachineDrainRule{Name: "b", Behavior: "Skip"}, preset.MachineDrainRule{Name: "a", Behavior: "Drain", Order: 7}),
			pod("the first rule by name decides"), "Evict MachineDrainRule 7"},
		{rules(preset.MachineDrainRule{Behavior: "Skip", Machines: []preset.MachineSelector{{Selector: selector("pool", "b")}}}),
			pod("a rule is for other Machines"), "Evict Default"},
		{rules(preset.MachineDrainRule{Behavior: "Explode"}), pod("a rule has an unknown behavior"), "Refuse MachineDrainRule"},
		{rules(preset.MachineDrainRule{Name: "a", Behavior: "Drain"},
			preset.MachineDrainRule{Name: "b", Behavior: "Skip", Pods: []preset.PodSelector{{Selector: selector("not a key", "")}}}),
			pod("a rule has an invalid selector"), "Refuse MachineDrainRule"},
		{preset.ClusterAPI(preset.ClusterAPIOptions{MachineAnnotations: map[string]string{"machine.cluster.x-k8s.io/exclude-node-draining": ""}}),
			pod("the Machine opts out"), "Skip ExcludeNodeDraining"},

		{mcm, pod("MCM skips even an orphan", orphan), "Skip DaemonSet"},
		{mcm, pod("MCM skips a mirror pod", mirror), "Skip Mirror"},
		{mcm, pod("MCM forces", bare, emptyDir), "Evict Default"},

		{karpenter, pod("Karpenter forces", bare, emptyDir), "Evict Default"},
		{karpenter, pod("Karpenter's second tier", daemon), "Evict Default 1"},
		{karpenter, pod("Karpenter's third tier", critical), "Evict Default 2"},
		{karpenter, pod("Karpenter's last tier", daemon, critical), "Evict Default 3"},
		{karpenter, pod("Karpenter skips a finished pod", failed), "Skip Finished"},
		{karpenter, pod("Karpenter skips the node's pod", owner("v1", "Node", "n")), "Skip Mirror"},
		{karpenter, pod("Karpenter skips a tolerant pod", tolerant), "Skip ToleratesTaint"},
		{karpenter, pod("Karpenter skips a stuck pod", deleted(61*time.Second)), "Skip LongTerminating"},
		{karpenter, pod("do-not-disrupt holds its tier", hold("true"), critical), "WaitCompleted DoNotDisrupt 2"},
		{karpenter, pod("do-not-disrupt is running", hold("11m")), "WaitCompleted DoNotDisrupt"},
		{karpenter, pod("do-not-disrupt has not begun", hold("1s"), unstarted), "WaitCompleted DoNotDisrupt"},
		{karpenter, pod("do-not-disrupt has run out", hold("10m")), "Evict Default"},
		{karpenter, pod("do-not-disrupt is invalid", hold("yes")), "Evict Default"},

		{ca, pod("autoscaler waits for twice the grace", deleted(time.Minute)), "Evict Default"},
		{ca, pod("autoscaler stops waiting", deleted(61*time.Second)), "Skip LongTerminating"},
		{ca, pod("a missing controller beats safe-to-evict", owner("apps/v1", "ReplicaSet", "gone"), safe("true")), "Refuse MissingController"},
		{ca, pod("an unread controller is not missing", owner("apps/v1", "StatefulSet", "unread")), "Evict Default"},
		{ca, pod("autoscaler evicts a DaemonSet pod", daemon), "Evict DaemonSet"},
		{ca, pod("but not one that would return", daemon, tolerant), "Skip DaemonSet"},
		{peer["cluster-autoscaler"], pod("which autoscaler itself does", daemon, tolerant), "Evict DaemonSet"},
		{ca, pod("a DaemonSet pod opts out", daemon, dsEviction("false")), "Skip DaemonSet"},
		{preset.ClusterAutoscaler(autoscaler{KeepDaemonSetPods: true}), pod("DaemonSet pods are kept", daemon), "Skip DaemonSet"},
		{preset.ClusterAutoscaler(autoscaler{KeepDaemonSetPods: true}), pod("one opts in", daemon, dsEviction("true")), "Evict DaemonSet"},
		{ca, pod("safe to evict", bare, emptyDir, safe("true")), "Evict SafeToEvict"},
		{ca, pod("not safe to evict", safe("false")), "Refuse SafeToEvict"},
		{ca, pod("not safe but finished", safe("false"), failed), "Evict Finished"},
		{ca, pod("safe on completion", bare, safe("on-completion")), "WaitCompleted SafeToEvict -1"},
		{ca, pod("autoscaler refuses a bare pod", bare), "Refuse Unmanaged"},
		{ca, pod("a custom controller", owner("x/v1", "Custom", "c")), "Refuse Unmanaged"},
		{preset.ClusterAutoscaler(autoscaler{EvictCustomControllerPods: true}), pod("allowed", owner("x/v1", "Custom", "c")), "Evict Default"},
		{ca, pod("a young system pod", system), "Refuse SystemPod"},
		{ca, pod("an old system pod", system, dayOld), "Evict SystemPod"},
		{ca, pod("a system pod with a budget", system, guarded), "Evict Default"},
		{ca, pod("autoscaler refuses hostPath", volume(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}})), "Refuse LocalStorage"},
		{ca, pod("memory is not local storage", volume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: "Memory"}})), "Evict Default"},
		{ca, pod("a listed volume", emptyDir, annotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "a,data")), "Evict Default"},
		{ca, pod("a closed budget is waited for", guarded), "Evict Default"},
		{peer["cluster-autoscaler"], pod("autoscaler itself refuses it", guarded), "Refuse Budget"},
	} {
		v := plan(t, c.policy, node(), c.pod).Pods[0].Verdict
		if got := strings.TrimSuffix(fmt.Sprintf("%s %s %d", v.Decision, v.Rule, v.Order), " 0"); got != c.want {
			t.Errorf("%s: got %s (%s), want %s", c.pod.Name, got, v.Reason, c.want)
		}
	}
}

func TestActions(t *testing.T) {
	claim := volume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "c"}})
	important := func(p *corev1.Pod) { p.Spec.Priority = ptr.To[int32](9) }
	slow := func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = ptr.To[int64](3600) }
	own := everyPreset(false)
	tainted, _ := own["cluster-autoscaler"].Cordon.Apply(node(), drain.Progress{})

	for name, c := range map[string]struct {
		policy drain.Policy
		node   *corev1.Node
		pods   []*corev1.Pod
		want   string
	}{
		"a refusal holds kubectl": {own["kubectl"], node(), []*corev1.Pod{pod("a"), pod("b", bare)}, ""},
		"kubectl deletes with its grace": {preset.Kubectl(preset.KubectlOptions{DisableEviction: true, GraceSeconds: ptr.To[int64](5)}),
			node(), []*corev1.Pod{pod("a")}, "Delete a 5s"},
		"cluster-api gives an unreachable node a second": {own["cluster-api"], node(condition("Ready", "Unknown", time.Second)),
			[]*corev1.Pod{pod("a")}, "Evict a 1s"},
		"MCM moves volumes singly":        {own["mcm"], node(), []*corev1.Pod{pod("a", claim), pod("b", claim, important), pod("c")}, "Evict b, Evict c"},
		"MCM is patient for five minutes": {own["mcm"], node(condition("Ready", "False", 4*time.Minute)), []*corev1.Pod{pod("a")}, "Evict a"},
		"MCM forces a NotReady node":      {own["mcm"], node(condition("Ready", "False", 6*time.Minute)), []*corev1.Pod{pod("a")}, "Delete a 0s"},
		"MCM forces a read-only node": {own["mcm"], node(condition("Ready", "False", time.Minute), condition("ReadonlyFilesystem", "True", time.Hour)),
			[]*corev1.Pod{pod("a")}, "Delete a 0s"},
		"MCM forces after two hours": {preset.MCM(preset.MCMOptions{Started: now.Add(-2 * time.Hour)}), node(),
			[]*corev1.Pod{pod("a", guarded)}, "Delete a 0s"},
		"MCM forces on its label": {preset.MCM(preset.MCMOptions{MachineLabels: map[string]string{"force-deletion": "True"}}), node(),
			[]*corev1.Pod{pod("a", claim), pod("b", claim)}, "Delete a 0s, Delete b 0s"},
		"Karpenter deletes across tiers in time": {preset.Karpenter(preset.KarpenterOptions{Deadline: now.Add(time.Minute)}), node(),
			[]*corev1.Pod{pod("a"), pod("b", critical), pod("c", critical, slow, annotation("karpenter.sh/do-not-disrupt", "true"))},
			"Delete c 60s, Evict a"},
		"autoscaler caps grace": {own["cluster-autoscaler"], node(), []*corev1.Pod{pod("a", slow)}, "Evict a 600s"},
		"autoscaler checks budgets only before the drain": {everyPreset(true)["cluster-autoscaler"], tainted,
			[]*corev1.Pod{pod("a"), pod("b", guarded)}, "Evict a, Evict b"},
	} {
		if got := actions(plan(t, c.policy, c.node, c.pods...)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestForceDeletionHastensTerminatingPods(t *testing.T) {
	policy := preset.MCM(preset.MCMOptions{MachineLabels: map[string]string{"force-deletion": "True"}})
	stuck := pod("a", deleted(time.Hour))
	first := plan(t, policy, node(), stuck)
	second, err := policy.Plan(snapshot(node(), stuck), "n", first.Progress, now.Add(first.RequeueAfter))
	if got := actions(second); err != nil || got != "Delete a 0s" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestProvidersOutlastUsersUnlessWaived(t *testing.T) {
	provider := pod("provider", annotation(csi.ServesAnnotation, "Controller=disk"))
	user := pod("user", volume(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: "disk"}}))
	for peer, want := range map[bool]string{false: "Evict user", true: "Evict provider, Evict user"} {
		for name, policy := range everyPreset(peer) {
			if got := actions(plan(t, policy, node(), provider, user)); got != want {
				t.Errorf("%s with PeerVerdicts %v: got %q, want %q", name, peer, got, want)
			}
		}
	}
}

func TestTaints(t *testing.T) {
	closed, _ := everyPreset(false)["karpenter"].Cordon.Apply(node(), drain.Progress{})
	_, excluded := closed.Labels[corev1.LabelNodeExcludeBalancers]
	if closed.Spec.Unschedulable || !excluded || !slices.Equal(closed.Spec.Taints, []corev1.Taint{{Key: "karpenter.sh/disrupted", Effect: "NoSchedule"}}) {
		t.Errorf("Karpenter: %+v, %v", closed.Spec, closed.Labels)
	}
	closed, _ = preset.ClusterAutoscaler(preset.ClusterAutoscalerOptions{Started: time.Unix(42, 0)}).Cordon.Apply(node(), drain.Progress{})
	if !closed.Spec.Unschedulable || !slices.Equal(closed.Spec.Taints, []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Value: "42", Effect: "NoSchedule"}}) {
		t.Errorf("cluster-autoscaler: %+v", closed.Spec)
	}
}
