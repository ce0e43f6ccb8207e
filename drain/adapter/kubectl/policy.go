package kubectl

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/preset"
)

// askOnce makes one filter of the caller's, and asks it once for each pod, as
// kubectl does. Such filters often call an API.
func askOnce(filters []PodFilter) PodFilter {
	answers := map[drain.Ref]PodDeleteStatus{}
	return func(pod corev1.Pod) PodDeleteStatus {
		status, asked := answers[drain.RefTo(&pod)]
		for i := 0; !asked && i < len(filters) && (i == 0 || status.Delete); i++ {
			status = filters[i](*pod.DeepCopy())
		}
		answers[drain.RefTo(&pod)] = status
		return status
	}
}

func (r *run) grace() *int64 {
	if r.GracePeriodSeconds < 0 {
		return nil
	}
	return ptr.To(int64(r.GracePeriodSeconds))
}

// policy is preset.Kubectl, with the caller's filters asked last. listed are the
// pods that kubectl would remove.
func (r *run) policy(listed []corev1.Pod) (drain.Policy, error) {
	selector, err := labels.Parse(r.PodSelector)
	if err != nil {
		return drain.Policy{}, err
	}
	timeout := r.Timeout
	if timeout < 0 {
		timeout = drain.Immediately
	}
	policy := preset.Kubectl(preset.KubectlOptions{
		Force: r.Force, IgnoreDaemonSets: r.IgnoreAllDaemonSets, DeleteEmptyDirData: r.DeleteEmptyDirData,
		DisableEviction: r.DisableEviction, PodSelector: selector, GraceSeconds: r.grace(), Timeout: timeout,
		SkipWaitForDeleteTimeout: time.Duration(r.SkipWaitForDeleteTimeoutSeconds) * time.Second,
	})
	atStart := sets.New[drain.Ref]()
	for i := range listed {
		atStart.Insert(drain.RefTo(&listed[i]))
	}
	base := policy.Filters
	policy.Filters = []drain.PodFilter{drain.PodFilterFunc(func(pod *corev1.Pod, ctx drain.Context) (v drain.Verdict) {
		r.see(pod)
		for i := 0; i < len(base) && v.Decision == drain.NoOpinion; i++ {
			v = base[i].Filter(pod, ctx)
		}
		if v.Decision == drain.Evict && len(r.AdditionalFilters) > 0 {
			v = overrule(v, r.AdditionalFilters[0](*pod))
		}
		if v.Decision == drain.Evict && r.client.open.Load() && !atStart.Has(drain.RefTo(pod)) {
			return drain.Verdict{Decision: drain.Skip, Reason: "it arrived later, on a node that is not cordoned"}
		}
		return v
	})}
	return policy, nil
}

func overrule(v drain.Verdict, status PodDeleteStatus) drain.Verdict {
	switch {
	case status.Reason == PodDeleteStatusTypeError:
		return drain.Verdict{Decision: drain.Refuse, Reason: status.Message}
	case !status.Delete:
		return drain.Verdict{Decision: drain.Skip, Reason: status.Message}
	}
	return v
}
