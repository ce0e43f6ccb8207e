package drain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/internal/pdb"
	"github.com/drainkit/drainkit/internal/podinfo"
	"github.com/drainkit/drainkit/taints"
)

// fleet is a Deployment and its pods, as one plan sees them.
type fleet struct {
	deployment *appsv1.Deployment
	// pods are those on other nodes or on none.
	pods []*corev1.Pod
	// elsewhere counts those that are available and not released.
	elsewhere int
	// marked are its pods with a ticket, on any node.
	marked []*corev1.Pod
	// staying counts its available pods that this drain leaves on the node.
	staying int
}

// surge is a pod's part in one: it has a ticket, or it needs one and may have it.
type surge struct {
	ticket *ticket
	// fleet is nil if the Deployment is gone or was not read.
	fleet *fleet
	// wanted is false for a pod whose ticket has only to be undone.
	wanted bool
}

// surgeNote is what Progress keeps of a pod's surge.
type surgeNote struct {
	Since time.Time `json:"since"`
	// Failed says why the surge was given up, which it then is for the whole drain.
	Failed string `json:"failed,omitempty"`
}

// weighSurges settles which pods start their replacement first, and why others cannot.
func weighSurges(s *scene, v *verdicts) {
	fleets := map[objectKey]*fleet{}
	fleetOf := func(namespace, name string) *fleet {
		k := objectKey{KindDeployment, namespace, name}
		if _, known := fleets[k]; !known {
			fleets[k] = readFleet(s, v, namespace, name)
		}
		return fleets[k]
	}
	for _, pod := range v.pods {
		t := ticketOf(pod.obj)
		goes := pod.removable() && pod.verdict.Decision == Evict
		switch {
		case pod.terminating:
		case t.released():
			pod.surge = &surge{t, fleetOf(pod.obj.Namespace, t.Deployment), goes}
		case goes && s.policy.Surge.Enabled && v.terms.kubeletActs && podinfo.Ready(pod.obj) && !podinfo.Finished(pod.obj):
			var f *fleet
			if f, pod.noSurge = weighSurge(s, v, pod, fleetOf); f != nil {
				pod.surge = &surge{t, f, true}
				break
			}
			fallthrough
		default:
			if t != nil {
				pod.surge = &surge{ticket: t}
			}
		}
	}
}

// weighSurge returns the fleet of a pod to surge. It gives no reason for one that has no need.
func weighSurge(s *scene, v *verdicts, pod *resident, fleetOf func(namespace, name string) *fleet) (*fleet, string) {
	obj := pod.obj
	if failed := v.progress.Surges[pod.key].Failed; failed != "" {
		return nil, "its surge was given up: " + failed
	}
	owner := metav1.GetControllerOfNoCopy(obj)
	if owner != nil && owner.Kind == string(KindStatefulSet) {
		return nil, "a StatefulSet runs one pod under each name"
	} else if owner == nil || !hasSize(owner) {
		return nil, "it belongs to no Deployment"
	}
	sets := Query{Kind: KindReplicaSet, Namespace: obj.Namespace}
	if !s.snapshot.Has(sets) {
		return nil, "its ReplicaSet was not read"
	}
	own, _ := get[*appsv1.ReplicaSet](s.snapshot, KindReplicaSet, obj.Namespace, owner.Name)
	if own == nil || deploymentOf(own) == "" || obj.Labels[hashLabel] == "" {
		return nil, "it belongs to no Deployment"
	}
	f := fleetOf(obj.Namespace, deploymentOf(own))
	if f == nil {
		return nil, "its Deployment is gone, or was not read"
	}
	if !f.needsSurge(s, v.terms, obj) {
		return nil, ""
	}
	if why := cmp.Or(f.forbidsTwo(s, obj), f.forbidsRelease(s, obj, own, ifRead(list[*appsv1.ReplicaSet](s.snapshot, sets)))); why != "" {
		return nil, why
	}
	if _, begun := v.progress.Surges[pod.key]; !begun && !v.progress.hasOwnAllowance(workloadKey(obj)) {
		return nil, "its workload's allowance is spent"
	}
	return f, ""
}

func deploymentOf(rs *appsv1.ReplicaSet) string {
	if owner := metav1.GetControllerOfNoCopy(rs); owner != nil && owner.APIVersion == "apps/v1" && owner.Kind == string(KindDeployment) {
		return owner.Name
	}
	return ""
}

func readFleet(s *scene, v *verdicts, namespace, name string) *fleet {
	if !s.snapshot.Has(Query{Kind: KindDeployment, Namespace: namespace}) {
		return nil
	}
	d, _ := get[*appsv1.Deployment](s.snapshot, KindDeployment, namespace, name)
	if d == nil || d.DeletionTimestamp != nil || d.Spec.Selector == nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	if err != nil {
		return nil
	}
	pods, read := list[*corev1.Pod](s.snapshot, Query{Kind: KindPod, Namespace: namespace, Labels: selector.String()})
	if !read {
		return nil
	}
	f := &fleet{deployment: d}
	for _, pod := range pods {
		// Selectors can overlap, and a ReplicaSet is named after its Deployment and hash.
		owned := asOwned(pod)
		if owner := metav1.GetControllerOfNoCopy(owned); owner == nil || !f.owns(s, owner.Name, owned) {
			continue
		}
		t := ticketOf(pod)
		if t != nil && !podinfo.Finished(pod) {
			f.marked = append(f.marked, pod)
		}
		available := !t.released() && f.isAvailable(pod, &v.alarm)
		if pod.Spec.NodeName != s.node.Name {
			if f.pods = append(f.pods, pod); available {
				f.elsewhere++
			}
		} else if r := v.find(RefTo(pod)); available && r != nil && r.stays != "" {
			f.staying++
		}
	}
	return f
}

func (f *fleet) owns(s *scene, replicaSet string, pod *corev1.Pod) bool {
	if rs, _ := get[*appsv1.ReplicaSet](s.snapshot.asRead(), KindReplicaSet, pod.Namespace, replicaSet); rs != nil {
		return deploymentOf(rs) == f.deployment.Name
	}
	return replicaSet == f.deployment.Name+"-"+pod.Labels[hashLabel]
}

func (f *fleet) isAvailable(pod *corev1.Pod, alarm *alarm) bool {
	wait := time.Duration(f.deployment.Spec.MinReadySeconds) * time.Second
	if wait > 0 {
		// The time of a condition is cut to the second.
		wait += time.Second
	}
	return podinfo.Active(pod) && podinfo.Ready(pod) && (wait <= 0 || alarm.elapsed(podinfo.ReadySince(pod), wait))
}

// replaced reports whether a released pod's replacement is available.
func (f *fleet) replaced(t *ticket) bool {
	return f != nil && f.elsewhere >= min(t.Elsewhere+1, int(ptr.Deref(f.deployment.Spec.Replicas, 1)))
}

// needsSurge reports whether evicting the pod would leave no replica, or could never be allowed.
func (f *fleet) needsSurge(s *scene, t terms, pod *corev1.Pod) bool {
	replicas := int(ptr.Deref(f.deployment.Spec.Replicas, 1))
	if replicas == 0 {
		return false
	}
	if budgets, _ := s.snapshot.Budgets(pod); len(budgets) == 1 && !t.deletes {
		// The room that a surge makes is for its own pod.
		if pdb.RoomAt(budgets[0], max(replicas, int(budgets[0].Status.ExpectedPods))) <= 0 ||
			slices.ContainsFunc(f.marked, func(p *corev1.Pod) bool { return p != pod && podinfo.Active(p) && ticketOf(p).released() }) {
			return true
		}
	}
	if f.staying > 0 || f.elsewhere == 0 {
		return f.staying == 0
	}
	// A replica on a cordoned node may be evicted at this very moment.
	if !s.snapshot.Has(Query{Kind: KindNode, Cordoned: true}) {
		return false
	}
	unwatched := s.newAlarm()
	return !slices.ContainsFunc(f.pods, func(p *corev1.Pod) bool {
		node, _ := s.snapshot.asRead().Node(p.Spec.NodeName)
		return f.isAvailable(p, &unwatched) && !ticketOf(p).released() && (node == nil || !node.Spec.Unschedulable)
	})
}

// forbidsTwo says why two pods must not run at once, or why that would not help.
func (f *fleet) forbidsTwo(s *scene, pod *corev1.Pod) string {
	d, budgets := f.deployment, ifRead(s.snapshot.Budgets(pod))
	switch strategy := d.Spec.Strategy; {
	case strings.EqualFold(pod.Annotations[SurgeAnnotation], "false") || strings.EqualFold(d.Annotations[SurgeAnnotation], "false"):
		return "it opts out with the annotation " + SurgeAnnotation
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its Deployment's strategy is Recreate"
	case strategy.RollingUpdate != nil && strategy.RollingUpdate.MaxSurge != nil && slices.Contains([]string{"0", "0%"}, strategy.RollingUpdate.MaxSurge.String()):
		return "its Deployment's maxSurge is 0"
	case len(budgets) > 1:
		return "more than one budget selects it"
	case len(budgets) == 1 && pdb.RoomAt(budgets[0], max(int(ptr.Deref(d.Spec.Replicas, 1)), int(budgets[0].Status.ExpectedPods))) < 0:
		return "one more pod would not open budget " + budgets[0].Name
	}
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			if claim, _ := s.snapshot.Claim(pod.Namespace, source.ClaimName); claim == nil {
				return "its claim " + source.ClaimName + " was not read"
			} else if !canShare(claim.Spec.AccessModes, source.ReadOnly) {
				return "only one node or pod can mount its claim " + source.ClaimName
			}
		}
	}
	if slices.ContainsFunc(csi.Uses(pod, nil), func(use csi.Use) bool { return use.Name != "" }) ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.RBD != nil }) {
		return "it attaches a disk by name"
	}
	return ""
}

// canShare is false for a disk that many nodes may read, but that this pod writes.
func canShare(modes []corev1.PersistentVolumeAccessMode, readOnly bool) bool {
	return manyNodesMount(modes) && (readOnly || slices.Contains(modes, corev1.ReadWriteMany) || !slices.Contains(modes, corev1.ReadWriteOnce))
}

// forbidsRelease says what would go wrong if the pod left its ReplicaSet.
func (f *fleet) forbidsRelease(s *scene, pod *corev1.Pod, own *appsv1.ReplicaSet, sets []*appsv1.ReplicaSet) string {
	if own.Spec.Template.Spec.NodeName != "" || s.policy.Cordon.admits(pod) {
		return "its replacement could come back to this node"
	}
	released := labels.Merge(pod.Labels, labels.Set{surgeMark: "true"})
	delete(released, hashLabel)
	for _, rs := range sets {
		if rs != own && deploymentOf(rs) == f.deployment.Name && (ptr.Deref(rs.Spec.Replicas, 1) > 0 || rs.Status.Replicas > 0) {
			return "its Deployment is in the middle of a rollout"
		}
		if rs.Spec.Selector != nil && rs.Spec.Selector.MatchLabels[hashLabel] != "" {
			continue // So it is with any Deployment's, which spares parsing it.
		}
		if selector, err := metav1.LabelSelectorAsSelector(rs.Spec.Selector); err == nil && selector.Matches(released) {
			return "ReplicaSet " + rs.Name + " would adopt it"
		}
	}
	for _, budget := range ifRead(s.snapshot.Budgets(pod)) {
		if !pdb.Selector(budget).Matches(released) {
			return "budget " + budget.Name + " selects it by " + hashLabel
		}
	}
	for _, service := range ifRead(list[*corev1.Service](s.snapshot, Query{Kind: KindService, Namespace: pod.Namespace})) {
		if selector := service.Spec.Selector; selector[hashLabel] != "" && labels.SelectorFromValidatedSet(selector).Matches(labels.Set(pod.Labels)) {
			return "Service " + service.Name + " selects it by " + hashLabel
		}
	}
	return ""
}

// admits reports whether a pod tolerates all that closes the node.
func (c Cordon) admits(pod *corev1.Pod) bool {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	return (c.TaintOnly || taints.Tolerated(pod.Spec.Tolerations, cordon)) && (c.Taint == nil || taints.Tolerated(pod.Spec.Tolerations, *c.Taint))
}

func ifRead[T any](value T, _ bool) T { return value }
