package peers

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/fake"
	kubectl "k8s.io/kubectl/pkg/drain"

	"github.com/drainkit/drainkit/drain/preset"
)

func TestKubectl(t *testing.T) {
	inBothModes(t, nil, func(c *comparison) {
		for seed := range worlds {
			w := generate(seed)
			helper := kubectl.Helper{
				Ctx: t.Context(), Out: io.Discard, ErrOut: io.Discard,
				Force: w.oneIn(2), IgnoreAllDaemonSets: w.oneIn(2), DeleteEmptyDirData: w.oneIn(2),
				PodSelector:                     pick(w.rng, "", "", "", "app=a", "tier,app notin (b)"),
				SkipWaitForDeleteTimeoutSeconds: pick(w.rng, 0, 1, 3600),
			}
			selector, err := labels.Parse(helper.PodSelector)
			if err != nil {
				c.t.Fatal(err)
			}
			policy := preset.Kubectl(preset.KubectlOptions{
				Force: helper.Force, IgnoreDaemonSets: helper.IgnoreAllDaemonSets, DeleteEmptyDirData: helper.DeleteEmptyDirData,
				PodSelector:              selector,
				SkipWaitForDeleteTimeout: time.Duration(helper.SkipWaitForDeleteTimeoutSeconds) * time.Second,
				PeerVerdicts:             c.peerVerdicts,
			})
			c.drain(seed, w, policy, func() pass { return kubectlPass(c.t, helper, w) })
		}
		c.mustHaveSeen(evicted, later, terminating, stays, refused)
	})
}

func kubectlPass(t *testing.T, helper kubectl.Helper, w *world) pass {
	helper.Client = fake.NewClientset(w.objects()...)
	list, errs := helper.GetPodsForDeletion(nodeName)
	if list == nil {
		t.Fatal(errs)
	}
	p := pass{fates: map[string]fate{}}
	// kubectl names the pods that it refuses only in its errors.
	refusals := fmt.Sprint(errs)
	for _, pod := range w.pods {
		p.fates[pod.Name] = stays
		if strings.Contains(refusals, pod.Namespace+"/"+pod.Name) {
			p.fates[pod.Name], p.due = refused, append(p.due, pod.Name)
		}
	}
	for _, pod := range list.Pods() {
		switch {
		case pod.DeletionTimestamp != nil:
			p.fates[pod.Name] = terminating
		case len(errs) > 0:
			p.fates[pod.Name] = later
		default:
			p.fates[pod.Name] = evicted
		}
		if len(errs) == 0 {
			p.due = append(p.due, pod.Name)
		}
	}
	return p
}
