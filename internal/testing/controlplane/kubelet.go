package controlplane

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/internal/podinfo"
	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

const prefix = hollow.Prefix

// Pod annotations that steer a kubelet. On the stand-in, they may change while the pod runs.
const (
	// NeverReady, when "true", keeps a running pod unready on the stand-in.
	NeverReady = prefix + "/never-ready"
	// StopDelay is a duration that replaces the node's. The grace period still caps it.
	StopDelay = hollow.StopDelay
	// CompleteAfter is how long the pod runs before it succeeds.
	CompleteAfter = hollow.CompleteAfter
)

// kubelet is the state of one node, guarded by standIn.mu.
type kubelet struct {
	NodeOptions
	oldOrder, dead bool
	settings       hollow.Settings
	events         []Event
	inUse          []corev1.UniqueVolumeName // as last seen in the node's status
	detachError    string
	pods           map[types.UID]*podState
}

type podState struct {
	pod                     *corev1.Pod // latest seen; shared with the informer
	seen, started, deleting time.Time
	admitted, rejected      bool
	mounted, stopped        bool
	gone                    bool    // from the API, though it may still have mounts
	mounts                  []mount // claimed from admission until unmounted
}

func (s *standIn) observePod(pod *corev1.Pod, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	node := pod.Spec.NodeName
	k := s.kubelets[node]
	if k == nil {
		return
	}
	p := k.pods[pod.UID]
	if p == nil {
		p = &podState{seen: time.Now(), rejected: k.settings.DiskFull}
		k.pods[pod.UID] = p
	}
	k.recordPod(p.pod, pod, gone)
	p.pod, p.gone = pod, gone
	if pod.DeletionTimestamp != nil && p.deleting.IsZero() {
		p.deleting = time.Now()
	}
	s.queue.Add(task{node: node, pod: pod.UID})
	if pod.Labels[PluginLabel] != "" {
		s.wake(node, k)
	}
}

func (s *standIn) syncPod(ctx context.Context, t task) error {
	s.mu.Lock()
	k := s.kubelets[t.node]
	if k == nil || k.dead || k.Hollow || k.pods[t.pod] == nil {
		s.mu.Unlock()
		return nil
	}
	p := k.pods[t.pod]
	old, pod := p.pod, p.pod.DeepCopy()
	remove := s.advance(t, k, p, &pod.Status)
	s.mu.Unlock()

	pods := s.client.CoreV1().Pods(pod.Namespace)
	// A final status is skipped when the pod is about to vanish, to keep benchmarks light.
	if (!remove || len(pod.Finalizers) > 0) && !equality.Semantic.DeepEqual(old.Status, pod.Status) {
		if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	if remove && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 {
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: ptr.To[int64](0), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	}
	return nil
}

// advance edits status to what it should be now, and reports whether the pod may be removed.
func (s *standIn) advance(t task, k *kubelet, p *podState, status *corev1.PodStatus) (remove bool) {
	pod := p.pod
	switch {
	case p.gone:
		if s.unmount(t.node, k, p) {
			delete(k.pods, pod.UID)
		}
	case podinfo.Finished(pod):
		return s.unmount(t.node, k, p) && pod.DeletionTimestamp != nil
	case pod.DeletionTimestamp != nil:
		grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		delay, ok := annotatedDuration(pod, StopDelay)
		if !ok {
			delay = k.StopDelay
		}
		if p.started.IsZero() || s.due(t, p.deleting.Add(min(delay, grace))) {
			return s.finish(t.node, k, p, status)
		}
	case p.rejected:
		status.Phase, status.Reason = corev1.PodFailed, "Evicted"
		status.Message = "Pod was rejected: The node had condition: [DiskPressure]."
	default:
		if p.started.IsZero() {
			if !s.mount(t, k, p) || !s.due(t, p.seen.Add(k.StartDelay)) {
				return false
			}
			if k.settings.Unpullable[pod.Spec.Containers[0].Image] {
				setContainers(p, status, waiting("ImagePullBackOff"), false)
				setPodCondition(status, corev1.PodReadyToStartContainers, true)
				return false
			}
			k.record(ContainerStarted, pod.Name)
			p.started = time.Now()
		}
		if runFor, ok := annotatedDuration(pod, CompleteAfter); ok && s.due(t, p.started.Add(runFor)) {
			s.finish(t.node, k, p, status)
			return false
		}
		status.Phase = corev1.PodRunning
		setPodCondition(status, corev1.PodReadyToStartContainers, true)
		if k.settings.Crashing[pod.Labels[PluginLabel]] {
			setContainers(p, status, waiting("CrashLoopBackOff"), false)
			return false
		}
		running := &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(p.started).Rfc3339Copy()}
		setContainers(p, status, corev1.ContainerState{Running: running}, pod.Annotations[NeverReady] != "true")
	}
	return false
}

// finish stops the containers, and reports whether the volumes are unmounted. A pod that
// ran turns terminal at once. One that never did, like any on an old kubelet, keeps
// its phase until the unmount.
func (s *standIn) finish(node string, k *kubelet, p *podState, status *corev1.PodStatus) (unmounted bool) {
	ran := !p.started.IsZero()
	if ran && !p.stopped {
		p.stopped = true
		k.record(ContainerStopped, p.pod.Name)
	}
	unmounted = s.unmount(node, k, p)
	setPodCondition(status, corev1.PodReadyToStartContainers, false)
	if (ran || unmounted) && (len(status.ContainerStatuses) == 0 || status.ContainerStatuses[0].State.Terminated == nil) {
		stopped := &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: metav1.Now()}
		setContainers(p, status, corev1.ContainerState{Terminated: stopped}, false)
	}
	if ran && (unmounted || !k.oldOrder) {
		status.Phase = corev1.PodSucceeded
	} else if unmounted {
		status.Phase = corev1.PodFailed
	}
	return unmounted
}

func waiting(reason string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
}

func setContainers(p *podState, status *corev1.PodStatus, state corev1.ContainerState, ready bool) {
	report := func(c corev1.Container, state corev1.ContainerState) corev1.ContainerStatus {
		return corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: ready, Started: ptr.To(state.Running != nil)}
	}
	status.StartTime = ptr.To(metav1.NewTime(p.seen).Rfc3339Copy())
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, c := range p.pod.Spec.InitContainers {
		initState := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
		if ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			initState = state
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, report(c, initState))
	}
	for _, c := range p.pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, report(c, state))
	}
	setPodCondition(status, corev1.PodInitialized, true)
	setPodCondition(status, corev1.ContainersReady, ready)
	setPodCondition(status, corev1.PodReady, ready)
}

func setPodCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	want := corev1.PodCondition{Type: kind, Status: conditionStatus(holds), LastTransitionTime: metav1.Now()}
	for i, c := range status.Conditions {
		if c.Type == kind {
			if c.Status != want.Status {
				status.Conditions[i] = want
			}
			return
		}
	}
	status.Conditions = append(status.Conditions, want)
}

func conditionStatus(holds bool) corev1.ConditionStatus {
	if holds {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

func annotatedDuration(pod *corev1.Pod, key string) (time.Duration, bool) {
	d, err := time.ParseDuration(pod.Annotations[key])
	return d, err == nil
}
