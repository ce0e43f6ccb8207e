package sim

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func nodeCondition(node *corev1.Node, kind corev1.NodeConditionType) corev1.ConditionStatus {
	for i := range node.Status.Conditions {
		if node.Status.Conditions[i].Type == kind {
			return node.Status.Conditions[i].Status
		}
	}
	return ""
}

// Alive reports whether a node's kubelet works.
func Alive(node *corev1.Node) bool {
	return node != nil && nodeCondition(node, corev1.NodeReady) != corev1.ConditionUnknown
}

// Kill stops a node's kubelet, as of a time that may be in the past.
func (c *Cluster) Kill(name string, since time.Time) {
	Edit(c, c.Nodes.Get("", name), func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(since)}}
		node.Spec.Taints = append(slices.Clip(node.Spec.Taints), corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule})
	})
	for _, pod := range c.PodsOn(name) {
		if Ready(pod) {
			Edit(c, pod, func(pod *corev1.Pod) { c.setCondition(pod, corev1.PodReady, false, "NodeNotReady", "") })
		}
	}
}

func (c *Cluster) kubeletEvents(a *agenda) {
	for _, pod := range c.Pods {
		if pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 {
			c.finalizerEvents(a, pod)
			continue
		}
		if pod.Spec.NodeName == "" {
			continue
		}
		node := c.Nodes.Get("", pod.Spec.NodeName)
		switch {
		case !Alive(node):
		case pod.DeletionTimestamp != nil:
			c.terminationEvents(a, pod)
		case pod.Status.Phase == corev1.PodPending || pod.Status.Phase == "":
			c.startEvents(a, node, pod)
		case pod.Status.Phase == corev1.PodRunning && pod.Status.StartTime != nil:
			if d, ok := duration(pod, CompleteAfter); ok {
				a.add(pod.Status.StartTime.Add(d), "kubelet", "completes", pod, func(c *Cluster) { c.complete(pod) })
			}
		}
	}
}

func (c *Cluster) startEvents(a *agenda, node *corev1.Node, pod *corev1.Pod) {
	at := boundAt(pod).Add(c.Timing.Start)
	switch {
	case nodeCondition(node, corev1.NodeDiskPressure) == corev1.ConditionTrue:
		a.add(at, "kubelet", "fails", pod, func(c *Cluster) {
			Edit(c, pod, func(pod *corev1.Pod) { pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, "Evicted" })
		})
	case c.canMount(node, pod):
		a.add(at, "kubelet", "starts", pod, func(c *Cluster) { Edit(c, pod, c.Start) })
	}
}

// Start makes a pod, not yet stored, look as if its kubelet had just started it.
func (c *Cluster) Start(pod *corev1.Pod) {
	ready := pod.Annotations[NeverReady] != "true"
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, ptr.To(c.now())
	c.setCondition(pod, corev1.PodReady, ready, "", "")
	setContainers(pod, ready, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: c.now()}})
}

func setContainers(pod *corev1.Pod, ready bool, state corev1.ContainerState) {
	pod.Status.ContainerStatuses = make([]corev1.ContainerStatus, max(1, len(pod.Spec.Containers)))
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		status.Ready, status.State = ready, state
		if i < len(pod.Spec.Containers) {
			status.Name = pod.Spec.Containers[i].Name
		}
	}
}

func (c *Cluster) stop(pod *corev1.Pod) {
	c.setCondition(pod, corev1.PodReady, false, "", "")
	setContainers(pod, false, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: c.now()}})
}

func (c *Cluster) complete(pod *corev1.Pod) {
	Edit(c, pod, func(pod *corev1.Pod) {
		c.stop(pod)
		pod.Status.Phase = corev1.PodSucceeded
	})
	for _, job := range c.Jobs {
		if ownedBy(pod, job) {
			Edit(c, job, func(job *batchv1.Job) { job.Status.Succeeded++ })
		}
	}
}

// terminationEvents stops the containers, and lets the pod go once its volumes
// are unmounted. Until then it stays in phase Running and holds its resources.
func (c *Cluster) terminationEvents(a *agenda, pod *corev1.Pod) {
	grace := time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second
	takes, ok := duration(pod, StopAfter)
	if !ok {
		takes = c.Timing.Stop
	}
	at := pod.DeletionTimestamp.Add(min(takes, grace) - grace)
	switch {
	case pod.Status.Phase == corev1.PodPending || c.canUnmount(pod):
		a.add(at, "kubelet", "removes", pod, func(c *Cluster) {
			done := *pod
			if !Stopped(pod) && len(pod.Finalizers) > 0 {
				c.stop(&done)
			}
			done.Status.Phase = corev1.PodFailed
			c.deletePod(&done, ptr.To[int64](0))
		})
	case !Stopped(pod):
		a.add(at, "kubelet", "stops, but cannot unmount,", pod, func(c *Cluster) { Edit(c, pod, c.stop) })
	}
}

func (c *Cluster) finalizerEvents(a *agenda, pod *corev1.Pod) {
	d, ok := duration(pod, ReleaseAfter)
	if !ok {
		return
	}
	since := pod.DeletionTimestamp.Time
	if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 && statuses[0].State.Terminated != nil &&
		statuses[0].State.Terminated.FinishedAt.After(since) {
		since = statuses[0].State.Terminated.FinishedAt.Time
	}
	a.add(since.Add(d), "a controller", "releases", pod, func(c *Cluster) { c.Remove(pod) })
}
