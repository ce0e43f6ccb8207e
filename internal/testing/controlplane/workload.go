package controlplane

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

const (
	appLabel = "app"
	image    = "example.invalid/never-pulled"
)

func imageOf(app string) string { return image + "/" + app }

// PodOption edits a pod template. Any function of this shape will do.
type PodOption = func(*corev1.PodTemplateSpec)

// OnNode sets nodeName, which bypasses the scheduler and so a cordon too.
func OnNode(n *Node) PodOption {
	return func(t *corev1.PodTemplateSpec) { t.Spec.NodeName = n.Name }
}

// OnlyOn lets the scheduler use just this node.
func OnlyOn(n *Node) PodOption {
	return func(t *corev1.PodTemplateSpec) { t.Spec.NodeSelector[corev1.LabelHostname] = n.Name }
}

// Annotate sets an annotation, such as [NeverReady], [StopDelay] or [CompleteAfter].
func Annotate(key, value string) PodOption {
	return func(t *corev1.PodTemplateSpec) { metav1.SetMetaDataAnnotation(&t.ObjectMeta, key, value) }
}

// Label sets a label.
func Label(key, value string) PodOption {
	return func(t *corev1.PodTemplateSpec) { t.Labels[key] = value }
}

// Tolerate adds tolerations.
func Tolerate(tolerations ...corev1.Toleration) PodOption {
	return func(t *corev1.PodTemplateSpec) { t.Spec.Tolerations = append(t.Spec.Tolerations, tolerations...) }
}

// Critical gives the pod the highest priority, which CSI node plugins usually have.
func Critical() PodOption {
	return func(t *corev1.PodTemplateSpec) { t.Spec.PriorityClassName = "system-node-critical" }
}

// RequestCPU sets the first container's request.
func RequestCPU(quantity string) PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(quantity)}
	}
}

// Template is a pod labelled app=<app> that fits only the fixture's nodes.
func (f *Fixture) Template(app string, opts ...PodOption) corev1.PodTemplateSpec {
	t := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{appLabel: app}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{FixtureLabel: f.Namespace},
			Containers:   []corev1.Container{{Name: hollow.MainContainer, Image: imageOf(app)}},
		},
	}
	for _, opt := range opts {
		opt(&t)
	}
	return t
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: app}}
}

// Pod creates a pod with no controller. Like the workloads below, it does not wait.
func (f *Fixture) Pod(name string, opts ...PodOption) *corev1.Pod {
	f.t.Helper()
	t := f.Template(name, opts...)
	t.Name = name
	return create(f, f.Client.CoreV1().Pods(f.Namespace), &corev1.Pod{ObjectMeta: t.ObjectMeta, Spec: t.Spec})
}

// Deployment creates a Deployment.
func (f *Fixture) Deployment(name string, replicas int, opts ...PodOption) *appsv1.Deployment {
	f.t.Helper()
	return create(f, f.Client.AppsV1().Deployments(f.Namespace), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DeploymentSpec{Replicas: ptr.To(int32(replicas)), Selector: selector(name), Template: f.Template(name, opts...)},
	})
}

// ReplicaSet creates a ReplicaSet.
func (f *Fixture) ReplicaSet(name string, replicas int, opts ...PodOption) *appsv1.ReplicaSet {
	f.t.Helper()
	return create(f, f.Client.AppsV1().ReplicaSets(f.Namespace), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.ReplicaSetSpec{Replicas: ptr.To(int32(replicas)), Selector: selector(name), Template: f.Template(name, opts...)},
	})
}

// StatefulSet creates a StatefulSet whose pods start in parallel.
func (f *Fixture) StatefulSet(name string, replicas int, opts ...PodOption) *appsv1.StatefulSet {
	f.t.Helper()
	return create(f, f.Client.AppsV1().StatefulSets(f.Namespace), &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.StatefulSetSpec{Replicas: ptr.To(int32(replicas)), Selector: selector(name), Template: f.Template(name, opts...),
			PodManagementPolicy: appsv1.ParallelPodManagement},
	})
}

// DaemonSet creates a DaemonSet over the fixture's nodes.
func (f *Fixture) DaemonSet(name string, opts ...PodOption) *appsv1.DaemonSet {
	f.t.Helper()
	return create(f, f.Client.AppsV1().DaemonSets(f.Namespace), &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DaemonSetSpec{Selector: selector(name), Template: f.Template(name, opts...)},
	})
}

// Job creates a Job of one pod, which runs for ever unless annotated with [CompleteAfter].
func (f *Fixture) Job(name string, opts ...PodOption) *batchv1.Job {
	f.t.Helper()
	t := f.Template(name, opts...)
	t.Spec.RestartPolicy = corev1.RestartPolicyNever
	return create(f, f.Client.BatchV1().Jobs(f.Namespace), &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: t}})
}

// MinAvailable is a budget spec; the amount is a number or a percentage.
func MinAvailable(amount string) policyv1.PodDisruptionBudgetSpec {
	return policyv1.PodDisruptionBudgetSpec{MinAvailable: ptr.To(intstr.Parse(amount))}
}

// MaxUnavailable is a budget spec; the amount is a number or a percentage.
func MaxUnavailable(amount string) policyv1.PodDisruptionBudgetSpec {
	return policyv1.PodDisruptionBudgetSpec{MaxUnavailable: ptr.To(intstr.Parse(amount))}
}

// Budget creates a budget over app's pods, unless spec has a selector, and waits
// for its first status. Call it once the pods are Ready, so that the status is final.
func (f *Fixture) Budget(name, app string, spec policyv1.PodDisruptionBudgetSpec) *policyv1.PodDisruptionBudget {
	f.t.Helper()
	if spec.Selector == nil {
		spec.Selector = selector(app)
	}
	api := f.Client.PolicyV1().PodDisruptionBudgets(f.Namespace)
	budget := create(f, api, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec})
	f.Eventually("budget "+name+" has a status", func() bool {
		var err error
		budget, err = api.Get(f.t.Context(), name, metav1.GetOptions{})
		f.must(err)
		return len(budget.Status.Conditions) > 0
	})
	return budget
}
