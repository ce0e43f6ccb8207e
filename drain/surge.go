package drain

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// SurgeAnnotation, set to "false" on a pod or its Deployment, keeps it from being surged.
const SurgeAnnotation = "drainkit.io/surge"

// surgeMark is the annotation that holds a pod's ticket, and the label of a released pod.
const surgeMark = "drainkit.io/released"

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// Surge starts a replacement before it evicts a Deployment's pod that is the
// last available replica, or whose budget could never open.
//
// The pod is released from its ReplicaSet, which makes another while Services
// and budgets still count the old one. Nothing is written to the workload.
type Surge struct {
	Enabled bool
	// Limit bounds the released pods in the cluster. The default is 50.
	Limit int
	// Timeout bounds each surge. The pod is then put back, and drained as
	// without surge. The default is five minutes.
	Timeout time.Duration
}

// SurgePlan says that a pod's replacement starts first.
type SurgePlan struct {
	Deployment Ref `json:"deployment"`
	// Released is set once the pod has left its ReplicaSet.
	Released bool `json:"released"`
}

// ticket is version 1 of what a surge records on its pod. Any process can
// finish or undo the surge from that alone, so later versions may only add to it.
type ticket struct {
	Version int `json:"version"`
	// Until is when the surge, or the reservation for it, ends.
	Until time.Time `json:"until"`
	// The rest is empty in a reservation. Elsewhere counts the replicas that
	// were available on other nodes.
	Hash       string                 `json:"hash,omitempty"`
	ReplicaSet *metav1.OwnerReference `json:"replicaSet,omitempty"`
	Deployment string                 `json:"deployment,omitempty"`
	Elsewhere  int                    `json:"elsewhere,omitempty"`
}

// ticketOf returns nil for a pod that has none.
func ticketOf(pod *corev1.Pod) *ticket {
	data, marked := pod.Annotations[surgeMark]
	if !marked {
		return nil
	}
	t := &ticket{}
	if json.Unmarshal([]byte(data), t) != nil || t.Version < 1 {
		return nil
	}
	if metav1.GetControllerOfNoCopy(pod) != nil || t.Hash == "" {
		// Whatever it says, a pod with a controller is not released.
		t.ReplicaSet = nil
	}
	return t
}

func (t *ticket) released() bool { return t != nil && t.ReplicaSet != nil }

// asOwned returns a released pod as it was in its ReplicaSet, and any other unchanged.
func asOwned(pod *corev1.Pod) *corev1.Pod {
	t := ticketOf(pod)
	if !t.released() {
		return pod
	}
	owned := *pod
	owned.Labels = map[string]string{hashLabel: t.Hash}
	maps.Copy(owned.Labels, pod.Labels)
	delete(owned.Labels, surgeMark)
	owned.OwnerReferences = append(slices.DeleteFunc(slices.Clone(pod.OwnerReferences), func(o metav1.OwnerReference) bool {
		return o.Kind == string(KindDeployment) && o.Name == t.Deployment
	}), *t.ReplicaSet)
	return &owned
}

// Restore returns the action that undoes a surge of the pod, if it has one that
// can be undone. Its ReplicaSet then has a pod too many, and removes the newest.
func Restore(pod *corev1.Pod) (action Action, surged bool) {
	t := ticketOf(pod)
	if t == nil || podinfo.Terminating(pod) {
		return Action{}, false
	}
	change := podChange{Labels: map[string]*string{surgeMark: nil}}
	if t.released() {
		change.Labels[hashLabel], change.OwnerReferences = &t.Hash, asOwned(pod).OwnerReferences
		// Under OwnerReferencesPermissionEnforcement, setting this takes a permission that the release did not.
		change.OwnerReferences[len(change.OwnerReferences)-1].BlockOwnerDeletion = nil
	}
	return change.action(ActionRestore, pod, nil), true
}

// release makes the pod an orphan of its ReplicaSet, and a dependent of its Deployment.
func release(pod *corev1.Pod, deployment *appsv1.Deployment, elsewhere int, until time.Time) Action {
	owner, yes := metav1.GetControllerOf(pod), "true"
	owners := append(slices.DeleteFunc(slices.Clone(pod.OwnerReferences), func(o metav1.OwnerReference) bool { return o.Controller != nil && *o.Controller }),
		metav1.OwnerReference{APIVersion: "apps/v1", Kind: string(KindDeployment), Name: deployment.Name, UID: deployment.UID})
	return podChange{Labels: map[string]*string{hashLabel: nil, surgeMark: &yes}, OwnerReferences: owners}.action(ActionRelease, pod,
		&ticket{Version: 1, Until: until, Hash: pod.Labels[hashLabel], ReplicaSet: owner, Deployment: deployment.Name, Elsewhere: elsewhere})
}

func reserve(pod *corev1.Pod, until time.Time) Action {
	return podChange{}.action(ActionReserve, pod, &ticket{Version: 1, Until: until})
}

// podChange is the metadata of a merge patch, in which nil removes a key.
type podChange struct {
	UID             string                  `json:"uid,omitempty"`
	ResourceVersion string                  `json:"resourceVersion,omitempty"`
	Labels          map[string]*string      `json:"labels,omitempty"`
	Annotations     map[string]*string      `json:"annotations"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

func (c podChange) action(kind ActionKind, pod *corev1.Pod, t *ticket) Action {
	c.UID, c.ResourceVersion, c.Annotations = string(pod.UID), pod.ResourceVersion, map[string]*string{surgeMark: nil}
	// Neither value holds anything that could fail to encode.
	if t != nil {
		data, _ := json.Marshal(t)
		text := string(data)
		c.Annotations[surgeMark] = &text
	}
	patch, _ := json.Marshal(map[string]podChange{"metadata": c})
	return Action{Kind: kind, Pod: RefTo(pod), Patch: string(patch)}
}
