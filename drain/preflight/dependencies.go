package preflight

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/csi"
	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/podinfo"
)

// dependency is a service that drains need, with its Ready backends.
type dependency struct {
	name     string
	backends []drain.Ref
	// hosts counts the nodes that have a backend.
	hosts int
}

// add counts even a backend that the drain skips, since a node is drained in
// order to be stopped.
func (d *dependency) add(n *node, pod *corev1.Pod) {
	d.backends = append(d.backends, drain.RefTo(pod))
	if !slices.Contains(n.backs, d) {
		d.hosts++
		n.backs = append(n.backs, d)
	}
}

func (c *checker) findProviders(n *node) {
	for _, pod := range n.pods {
		for _, s := range c.Policy.Volumes.Providers.Serves(pod) {
			if s.Role == csi.NodePlugin || !podinfo.Serving(pod) {
				continue
			}
			if c.services[s] == nil {
				c.services[s] = &dependency{name: "the " + string(s.Role) + " of the CSI driver " + s.Driver}
			}
			c.services[s].add(n, pod)
		}
	}
}

func (c *checker) findWebhooks() {
	for _, kind := range []drain.Kind{drain.KindValidatingWebhooks, drain.KindMutatingWebhooks} {
		if !c.snapshot.Has(drain.Query{Kind: kind}) {
			c.unread.Insert(kind)
		}
	}
	for _, hook := range c.snapshot.Webhooks() {
		if len(hook.Backends) == 0 && !c.snapshot.Has(drain.Query{Kind: drain.KindService, Namespace: hook.Service.Namespace, Name: hook.Service.Name}) {
			c.unread.Insert(drain.KindService)
		}
		d := &dependency{name: "the fail-closed webhook " + hook.Name}
		for _, pod := range hook.Backends {
			if i, found := indexOf(c.nodes, pod.Spec.NodeName); found {
				d.add(c.nodes[i], pod)
			}
		}
	}
}

func (c *checker) warnOfLastBackends() {
	for _, n := range c.nodes {
		for _, d := range n.backs {
			if d.hosts == 1 && n.checked {
				c.warn(WarningLastBackend, []string{n.Name}, d.backends, "one node has every backend of "+d.name+", which is down until a replacement is Ready")
			}
		}
	}
}
