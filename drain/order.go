package drain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drainkit/drainkit/csi"
)

// order finds what each pod waits for, and derives orders and cycles.
func order(s *scene, v *verdicts) (*graph, error) {
	g := newGraph(v.pods)
	g.addProviderEdges(s, v)
	if v.terms.kubeletActs {
		if len(s.policy.Peers) > 0 {
			g.addPeerHolds(s, v)
		}
		if err := g.addPolicyEdges(s, v); err != nil {
			return nil, err
		}
		if s.policy.OrderWebhooks && len(v.leaving) > 0 {
			g.addWebhookEdges(s, v)
		}
	}
	g.settle(v.leaving)
	return g, nil
}

// covering returns the service that one of the uses may need. A certain use
// goes before a guessed one.
func covering(services []csi.Service, uses []csi.Use) (service csi.Service, guessed, found bool) {
	for _, use := range uses {
		for _, s := range services {
			if !s.Covers(use) {
				continue
			}
			if !use.Unknown && !s.Guessed {
				return s, false, true
			}
			service, guessed, found = s, true, true
		}
	}
	return service, guessed, found
}

// addProviderEdges makes each provider outlast the leaving pods that use it.
func (g *graph) addProviderEdges(s *scene, v *verdicts) {
	providers := v.providers()
	if len(providers) == 0 {
		return
	}
	// A guessed service is filed under "", as it may be that of any driver.
	byDriver := map[string][]*resident{}
	for _, provider := range providers {
		for _, service := range provider.services {
			if service.Guessed {
				service.Driver = ""
			}
			byDriver[service.Driver] = append(byDriver[service.Driver], provider)
		}
	}
	for _, user := range v.leaving {
		if len(providers) == 1 && providers[0] == user {
			continue
		}
		uses := csi.Uses(user.obj, s.snapshot)
		for _, use := range uses {
			candidates := providers
			if !use.Unknown {
				candidates = slices.Concat(byDriver[use.Driver], byDriver[""])
			}
			for _, provider := range candidates {
				if service, guessed, found := covering(provider.services, uses); found {
					reason := "it serves " + service.Driver
					if guessed {
						reason += ", which that pod may need"
					}
					g.add(provider, edge{on: user, until: UntilDetached, reason: reason, provider: true, guessed: guessed})
				}
			}
		}
	}
}

func (g *graph) addPolicyEdges(s *scene, v *verdicts) error {
	for _, source := range s.policy.Dependencies {
		for _, d := range source.Dependencies(slices.Clone(s.pods), s.context()) {
			until := cmp.Or(d.Until, UntilGone)
			if !slices.Contains([]Until{UntilEvicted, UntilGone, UntilDetached, UntilReattached}, until) {
				return fmt.Errorf("pod %s has a dependency with the unknown condition %q", d.Pod.path(), d.Until)
			}
			if pod, on := v.find(d.Pod), v.find(d.After); pod != nil && on != nil && pod.removable() && !pod.terminating {
				g.add(pod, edge{on: on, until: until, reason: cmp.Or(d.Reason, "the policy says so")})
			}
		}
	}
	return nil
}

// addWebhookEdges makes a webhook's last backend outlast the other pods. These
// edges yield to all others, so they never close a cycle.
func (g *graph) addWebhookEdges(s *scene, v *verdicts) {
	hooks := s.snapshot.Webhooks()
	if len(s.policy.Peers) > 0 {
		hooks = g.holdLastBackends(s, v, hooks)
	}
	last := make([]*resident, len(hooks))
	for i, hook := range hooks {
		last[i] = lastBackend(v, hook)
	}
	for i, backend := range last {
		if backend == nil {
			continue
		}
		g.warnings = append(g.warnings, Warning{WarningLastWebhookBackend, backend.ref, "it is the last backend of the fail-closed webhook " +
			hooks[i].Name + ", so pod operations fail from when it leaves until a replacement is Ready"})
		behind := map[*resident]bool{}
		visitWaiters(g.waiters(v.leaving), backend, behind, func(*resident) {})
		for _, other := range v.leaving {
			if !behind[other] && !slices.Contains(last, other) {
				g.add(backend, edge{on: other, until: UntilGone, reason: "it backs the webhook " + hooks[i].Name})
			}
		}
	}
}

// lastBackend returns the backend to keep for last, or nil if one stays Ready
// whatever this drain does.
func lastBackend(v *verdicts, hook Webhook) *resident {
	var last *resident
	for _, backend := range hook.Backends {
		pod := v.find(RefTo(backend))
		if pod == nil || !pod.removable() {
			return nil
		}
		if !pod.terminating && (last == nil || pod.verdict.Order >= last.verdict.Order) {
			last = pod
		}
	}
	return last
}
