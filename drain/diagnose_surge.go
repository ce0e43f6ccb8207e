package drain

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/internal/podinfo"
)

// replacementLags reports a surge's replacement that is not expected to come. The surge's own wait is bounded.
func replacementLags(in *inquiry, w wait) link {
	l := link{Blocker: Blocker{Reason: ReasonSurgeWaiting, Chain: []Cause{{w.pod.ref, "its replacement starts first"}},
		Remedy: "Make room for the replacement, or repair it. Otherwise the pod is put back, and drained as without surge."}}
	if f := w.pod.surge.fleet; f != nil && f.laggard() != nil {
		replacement := f.laggard()
		trouble, passing, _ := podinfo.Trouble(replacement)
		if l.Chain = append(l.Chain, Cause{RefTo(replacement), "it " + clip(trouble, maxAnswerText)}); !passing || unschedulable(replacement) {
			l.evident = in.now
		}
	}
	return l
}

// withSurge adds to a budget that never opens what a surge did, or could do.
func withSurge(in *inquiry, w wait, l link) link {
	switch {
	case l.Reason != ReasonBudgetNeverAllows:
	case w.pod.noSurge != "":
		l.Chain = append(l.Chain, Cause{w.pod.ref, "it is not surged: " + w.pod.noSurge})
	case slices.ContainsFunc(l.Fixes, func(fix Fix) bool { return fix.Kind == FixAskOperator || fix.Kind == FixWait }):
		// Another replica takes over no role, the operator has not asked for one, and a rollout rules it out.
	case !in.policy.Surge.Enabled && in.couldSurge(w.pod.obj):
		l.Remedy += " Or drain with surge, which starts a replacement first."
		// It costs no availability and outlives no drain, so it comes first.
		l.Fixes = slices.Insert(l.Fixes, 0, Fix{Kind: FixSurge, Object: RefTo(w.budget)})
	}
	return l
}

// couldSurge reports whether nothing that has been read rules a surge out. It asks for no read.
func (in *inquiry) couldSurge(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if pod.Labels[hashLabel] == "" || owner == nil || owner.Kind != string(KindReplicaSet) {
		return false
	}
	known := *in.scene
	known.snapshot = in.snapshot.asRead()
	own, _ := get[*appsv1.ReplicaSet](known.snapshot, KindReplicaSet, pod.Namespace, owner.Name)
	if own == nil {
		own = &appsv1.ReplicaSet{}
	} else if deploymentOf(own) == "" {
		return false
	}
	var f fleet
	if f.deployment, _ = get[*appsv1.Deployment](known.snapshot, KindDeployment, pod.Namespace, deploymentOf(own)); f.deployment == nil {
		f.deployment = &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: own.Spec.Replicas}}
	}
	sets, _ := list[*appsv1.ReplicaSet](known.snapshot, Query{Kind: KindReplicaSet, Namespace: pod.Namespace})
	return f.forbidsTwo(&known, pod) == "" && f.forbidsRelease(&known, pod, own, sets) == ""
}
