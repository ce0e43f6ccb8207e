package drain_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/preset"
)

func serves(services string) podEdit {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{csi.ServesAnnotation: services} }
}

func on(node string) podEdit { return func(pod *corev1.Pod) { pod.Spec.NodeName = node } }

func waiting(reason string) podEdit {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(noon)}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
	}
}

func inline(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: "disk"}}}}
}

func plugin(edits ...podEdit) *corev1.Pod {
	return newPod("plugin", append([]podEdit{ownedBy("DaemonSet", "plugin"), serves("NodePlugin=disk")}, edits...)...)
}

func registered(drivers ...string) *storagev1.CSINode {
	n := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}
	for _, driver := range drivers {
		n.Spec.Drivers = append(n.Spec.Drivers, storagev1.CSINodeDriver{Name: driver})
	}
	return n
}

func TestAPodIsNotEvictedIntoADeadPlugin(t *testing.T) {
	db := newPod("db", ownedBy("StatefulSet", "db"), mounts("a"))
	crashing := plugin(waiting("CrashLoopBackOff"))
	for name, c := range map[string]struct {
		policy  drain.Policy
		objects []runtime.Object
		// blocker is a part of the message.
		evicted, blocker string
	}{
		"healthy":               {objects: []runtime.Object{db, plugin(), registered("disk")}, evicted: "[db]"},
		"crashing":              {objects: []runtime.Object{db, crashing}, evicted: "[]", blocker: "plugin of disk is not Ready: CrashLoopBackOff"},
		"just starting":         {objects: []runtime.Object{db, plugin(waiting("ContainerCreating"))}, evicted: "[]"},
		"Ready, not registered": {objects: []runtime.Object{db, plugin(), registered()}, evicted: "[]", blocker: "has not registered"},
		"absent":                {objects: []runtime.Object{db, registered("other")}, evicted: "[]", blocker: "no node plugin of disk"},
		"only on another node":  {objects: []runtime.Object{db, plugin(on("n2"))}, evicted: "[]", blocker: "no node plugin of disk"},
		"outside any pod":       {objects: []runtime.Object{db, plugin(on("n2")), registered("disk")}, evicted: "[db]"},
		"in-tree Portworx": {evicted: "[db]", objects: append(boundClaim("px", corev1.PersistentVolumeSource{PortworxVolume: &corev1.PortworxVolumeSource{VolumeID: "1"}}),
			newPod("db", ownedBy("StatefulSet", "db"), mounts("px")), registered())},
		"nothing known":             {objects: []runtime.Object{db}, evicted: "[db]"},
		"a Deployment's own claim":  {objects: []runtime.Object{newPod("web", mounts("a")), crashing}, evicted: "[]", blocker: "CrashLoopBackOff"},
		"a successor need not wait": {objects: []runtime.Object{newPod("web", inline), crashing}, evicted: "[web]"},
		"stuck already":             {objects: []runtime.Object{newPod("web", inline, deletedAt(noon.Add(-6*time.Second))), crashing}, evicted: "[]", blocker: "cannot unmount"},
		"peer verdicts":             {policy: preset.ClusterAPI(preset.ClusterAPIOptions{PeerVerdicts: true}), objects: []runtime.Object{db, crashing}, evicted: "[db]"},
		"escalation":                {policy: drain.Policy{Deadline: noon, Escalation: drain.ForceDeleteAtDeadline}, objects: []runtime.Object{db, crashing}, evicted: "[db]"},
	} {
		plan := firstPlan(t, c.policy, append(c.objects, disk("a")...)...)
		down := len(plan.Blockers) == 1 && plan.Blockers[0].Reason == drain.ReasonPluginDown && strings.Contains(plan.Message(), c.blocker)
		if actedOn(plan) != c.evicted || down != (c.blocker != "") {
			t.Errorf("%s: evicted %s; %s", name, actedOn(plan), plan.Message())
		}
	}
}

func TestProvidersOfEveryKindGoLast(t *testing.T) {
	hostPaths := func(paths ...string) podEdit {
		return func(pod *corev1.Pod) {
			pod.Spec.Containers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{MountPropagation: ptr.To(corev1.MountPropagationBidirectional)}}}}
			for _, path := range paths {
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}})
			}
		}
	}
	trainer := newPod("user", func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: ptr.To("template")}}
		pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: ptr.To("gpu-1")}}
	})
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "gpu-1"}}
	claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{{Driver: "gpu"}}}}
	inferred := newPod("provider", hostPaths("/var/lib/kubelet/plugins_registry", "/var/run/cdi"))
	for name, c := range map[string]struct {
		objects []runtime.Object
		want    string
	}{
		"a declared DRA driver":       {[]runtime.Object{trainer, claim, newPod("provider", serves("DeviceDriver=gpu"))}, "[user]"},
		"declared as a node plugin":   {[]runtime.Object{trainer, claim, newPod("provider", serves("NodePlugin=gpu"))}, "[user]"},
		"an inferred one":             {[]runtime.Object{trainer, claim, inferred}, "[user]"},
		"with the claim unread":       {[]runtime.Object{trainer, newPod("provider", serves("DeviceDriver=gpu"))}, "[user]"},
		"another device's driver":     {[]runtime.Object{trainer, claim, newPod("provider", serves("DeviceDriver=nic"))}, "[provider user]"},
		"a DRA driver, and a volume":  {[]runtime.Object{newPod("user", inline), inferred}, "[provider user]"},
		"a mount pod":                 {[]runtime.Object{newPod("user", inline), newPod("provider", bare, hostPaths("/var/lib/fuse"))}, "[user]"},
		"a mount pod, with no volume": {[]runtime.Object{newPod("user"), newPod("provider", bare, hostPaths("/var/lib/fuse"))}, "[provider user]"},
	} {
		if got := actedOn(firstPlan(t, drain.Policy{EvictUnmanaged: true}, c.objects...)); got != c.want {
			t.Errorf("%s: evicted %s, want %s", name, got, c.want)
		}
	}
}

func TestAUserOfALeavingProviderKeepsASecond(t *testing.T) {
	objects := []runtime.Object{newPod("other"), newPod("provider", serves("NodePlugin=disk")), newPod("user", inline)}
	for name, policy := range map[string]drain.Policy{
		"no grace":   {GraceSeconds: ptr.To[int64](0)},
		"escalation": {Deadline: noon, Escalation: drain.ForceDeleteAtDeadline},
	} {
		if plan := firstPlan(t, policy, objects...); actedOn(plan) != "[other user]" || *plan.Actions[0].GraceSeconds != 0 || *plan.Actions[1].GraceSeconds != 1 {
			t.Errorf("%s: %+v", name, plan.Actions)
		}
	}
}

func TestOnlyWhatIsAttachedIsAwaitedForEver(t *testing.T) {
	attachment := func(edit func(*storagev1.VolumeAttachmentStatus)) []runtime.Object {
		objects := disk("a")
		edit(&objects[2].(*storagev1.VolumeAttachment).Status)
		return objects
	}
	stuck := newPod("stuck", mounts("a"), failed, deletedAt(noon.Add(-time.Hour)))
	for name, c := range map[string]struct {
		objects     []runtime.Object
		inUse       []corev1.UniqueVolumeName
		first, last drain.Outcome
	}{
		"attached": {objects: disk("a"), first: drain.Progressing, last: drain.Blocked},
		"its attach failed": {objects: attachment(func(s *storagev1.VolumeAttachmentStatus) { s.Attached, s.AttachError = false, &storagev1.VolumeError{} }),
			first: drain.Drained, last: drain.Drained},
		"its attach hangs":         {objects: attachment(func(s *storagev1.VolumeAttachmentStatus) { s.Attached = false }), first: drain.Progressing, last: drain.Drained},
		"a stale entry":            {inUse: []corev1.UniqueVolumeName{"kubernetes.io/csi/disk^a"}, first: drain.Progressing, last: drain.Drained},
		"of a pod that cannot end": {objects: append(disk("a"), stuck), first: drain.Drained, last: drain.Drained},
	} {
		node := newNode()
		node.ResourceVersion, node.Status.VolumesInUse = "2", c.inUse
		policy, objects := preset.Karpenter(preset.KarpenterOptions{}), append(c.objects, node, newPod("elsewhere", on("n2")))
		policy.MinDuration = 0
		first := firstPlan(t, policy, objects...)
		if last := planAt(t, policy, first.Progress, noon.Add(5*time.Minute), objects...); first.Outcome != c.first || last.Outcome != c.last {
			t.Errorf("%s: %s, and later %s", name, first.Outcome, last.Message())
		}
	}
}

func TestAStuckDetachIsTraced(t *testing.T) {
	attacher := func(pod *corev1.Pod) { pod.Spec.Containers = []corev1.Container{{Name: "csi-attacher"}} }
	for name, c := range map[string]struct {
		objects []runtime.Object
		inUse   bool
		want    string
	}{
		"a declared controller":  {objects: []runtime.Object{newPod("ctl", on("n2"), serves("Controller=disk"), waiting("ErrImagePull"))}, want: "controller of disk is not Ready: ErrImagePull"},
		"an undeclared attacher": {objects: []runtime.Object{plugin(), newPod("ctl", on("n2"), attacher, waiting("CrashLoopBackOff"))}, want: "controller of disk is not Ready"},
		"the node plugin":        {objects: []runtime.Object{plugin(waiting("CrashLoopBackOff"))}, inUse: true, want: "node plugin of disk is not Ready"},
		"one controller works":   {objects: []runtime.Object{plugin(), newPod("ctl", on("n2"), attacher, waiting("CrashLoopBackOff")), newPod("ctl2", on("n2"), attacher)}},
	} {
		node, storage := newNode(), disk("a")
		storage[1].(*corev1.PersistentVolume).Spec.ClaimRef = &corev1.ObjectReference{Namespace: "default", Name: "data"}
		if node.ResourceVersion = "2"; c.inUse {
			node.Status.VolumesInUse = []corev1.UniqueVolumeName{"kubernetes.io/csi/disk^a"}
		}
		plan := firstPlan(t, drain.Policy{}, slices.Concat(c.objects, storage, []runtime.Object{node})...)
		if m := plan.Message(); (len(plan.Blockers) > 0) != (c.want != "") || !strings.Contains(m, c.want) || c.want != "" && !strings.Contains(m, "claim default/data") {
			t.Errorf("%s: %s", name, m)
		}
	}
}

func TestAnEphemeralVolumeIsNotAwaitedElsewhere(t *testing.T) {
	scratch := newPod("a", func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
	})
	policy, next := drain.Policy{Volumes: drain.Volumes{Serial: true}}, append(disk("b"), newPod("b", mounts("b")))
	first := firstPlan(t, policy, slices.Concat(disk("a-v"), next, []runtime.Object{scratch})...)
	if second := planAt(t, policy, first.Progress, noon.Add(time.Second), next...); actedOn(first) != "[a]" || actedOn(second) != "[b]" {
		t.Errorf("evicted %s, and then %s", actedOn(first), actedOn(second))
	}
}

func TestAFinalizerIsNotBlamedWhileThePodStops(t *testing.T) {
	stopping := newPod("p", deletedAt(noon.Add(-10*time.Second)), func(pod *corev1.Pod) {
		pod.Finalizers = []string{"batch.kubernetes.io/job-tracking"}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	})
	if plan := firstPlan(t, drain.Policy{}, stopping); len(plan.Blockers) > 0 {
		t.Error(plan.Message())
	}
}
