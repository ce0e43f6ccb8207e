package evictor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/taints"
)

const (
	// maxReadAge is how long a live read may be acted on. A rate-limited client
	// takes many seconds over a full node, and the taint may go meanwhile.
	maxReadAge = time.Second
	// throttledRetry is how soon the Limiter is asked again.
	throttledRetry = time.Second
	// disruptionReason is the built-in controller's, which tools already know.
	disruptionReason = "DeletionByTaintManager"
)

// evictDue tries the pods that are due in v, for as long as they stay so.
func (s *step) evictDue(ctx context.Context, v view) {
	queue := slices.DeleteFunc(slices.Clone(v.plan.Pods), func(d taints.Decision) bool { return !isDue(d) })
	slices.SortStableFunc(queue, func(a, b taints.Decision) int {
		return cmp.Or(cmp.Compare(s.attempts[a.Pod], s.attempts[b.Pod]), a.At.Compare(b.At))
	})
	if s.attempts == nil {
		s.attempts = map[taints.PodRef]int{}
	}
	for i, queued := range queue {
		if err := ctx.Err(); err != nil {
			s.fail(err)
			return
		}
		if i > 0 && s.Clock.Since(v.at) > maxReadAge {
			var ok bool
			if v, ok = s.sync(ctx); !ok {
				return
			}
		}
		if pod, d, ok := v.due(queued.Pod); ok {
			s.try(ctx, pod, d)
		}
	}
	// A later read may have shown more pods to be due. They get a Step of their own.
	for _, d := range v.plan.Pods {
		if isDue(d) && !slices.ContainsFunc(queue, func(q taints.Decision) bool { return q.Pod == d.Pod }) {
			s.requeue(0)
		}
	}
}

// due finds a pod that was read and that the plan says must go.
func (v view) due(ref taints.PodRef) (*corev1.Pod, taints.Decision, bool) {
	d := slices.IndexFunc(v.plan.Pods, func(d taints.Decision) bool { return d.Pod == ref && isDue(d) })
	p := slices.IndexFunc(v.pods, func(p *corev1.Pod) bool {
		return p.UID == ref.UID && p.Namespace == ref.Namespace && p.Name == ref.Name
	})
	if d < 0 || p < 0 {
		return nil, taints.Decision{}, false
	}
	return v.pods[p], v.plan.Pods[d], true
}

func (s *step) try(ctx context.Context, pod *corev1.Pod, d taints.Decision) {
	event := Event{Node: s.name, Decision: d}
	if s.Limiter != nil && !s.Limiter.TryAccept() {
		event.Kind = Throttled
		s.requeue(throttledRetry)
		s.OnEvent(event)
		return
	}
	s.attempts[d.Pod]++
	event.Err = s.remove(ctx, pod, d)
	switch {
	case event.Err == nil:
		event.Kind = Evicted
		s.result.Evicted = append(s.result.Evicted, d.Pod)
	case apierrors.IsNotFound(event.Err):
		return
	case s.UseEvictionAPI && apierrors.IsTooManyRequests(event.Err):
		event.Kind = Refused
		s.requeue(s.RetryInterval)
	default:
		event.Kind = Failed
		s.fail(fmt.Errorf("evict pod %s: %w", d.Pod, event.Err))
	}
	s.OnEvent(event)
}

func (s *step) remove(ctx context.Context, pod *corev1.Pod, d taints.Decision) error {
	opts := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if s.UseEvictionAPI {
		// The server sets DisruptionTarget itself, and only if it accepts.
		return s.Client.Evict(ctx, &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			DeleteOptions: &opts,
		})
	}
	// The condition comes first, so that a Job does not count the pod as failed.
	// Writing it only once keeps a failing delete from waking the host in a loop.
	if !slices.ContainsFunc(pod.Status.Conditions, isOurCondition) {
		message := "Deleted because of a NoExecute taint"
		if d.Taint != nil {
			message = "Deleted because of the taint " + d.Taint.ToString()
		}
		err := s.Client.SetPodCondition(ctx, pod, corev1.PodCondition{
			Type:               corev1.DisruptionTarget,
			Status:             corev1.ConditionTrue,
			Reason:             disruptionReason,
			Message:            message,
			LastTransitionTime: metav1.NewTime(s.Clock.Now()),
		})
		if err != nil {
			return err
		}
	}
	return s.Client.DeletePod(ctx, pod.Namespace, pod.Name, opts)
}

func isOurCondition(c corev1.PodCondition) bool {
	return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && c.Reason == disruptionReason
}
