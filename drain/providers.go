package drain

import (
	"slices"

	"github.com/drainkit/drainkit/csi"
)

// serves returns the service of provider that user may need. A certain use
// goes before a guessed one.
func (p *planner) serves(provider, user *podEntry) (service csi.Service, guessed, found bool) {
	if provider == user || len(user.Object.Spec.Volumes) == 0 {
		return service, false, false
	}
	for _, use := range csi.Uses(user.Object, p.snapshot) {
		for _, s := range provider.services {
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

func isNodePlugin(s csi.Service) bool { return s.Role == csi.NodePlugin }

// keepNeededPlugins leaves a node plugin where a pod that stays needs it.
// Other providers can serve that pod from another node.
func (p *planner) keepNeededPlugins() {
	for changed := true; changed; {
		changed = false
		for _, plugin := range p.pods {
			if len(plugin.services) == 0 || !plugin.removable() || plugin.terminating {
				continue
			}
			local := *plugin
			local.services = slices.DeleteFunc(slices.Clone(plugin.services), func(s csi.Service) bool { return !isNodePlugin(s) })
			for _, user := range p.pods {
				if len(local.services) == 0 || !user.State.Stays() || isFinished(user.Object) {
					continue
				}
				if s, _, found := p.serves(&local, user); found {
					state := StateLeft
					if user.State == StateAbandoned {
						state = StateAbandoned
					}
					plugin.stay(state, "it serves "+s.Driver+" to "+user.Pod.path()+", which stays")
					changed = true
					break
				}
			}
		}
	}
}

// addProviderEdges makes each provider outlast the leaving pods that use it.
func (p *planner) addProviderEdges() {
	for _, provider := range p.leaving {
		if len(provider.services) == 0 || !provider.removable() {
			continue
		}
		for _, user := range p.leaving {
			if s, guessed, found := p.serves(provider, user); found {
				reason := "it serves " + s.Driver
				if guessed {
					reason += ", which that pod may need"
				}
				provider.addEdge(edge{on: user, until: UntilDetached, reason: reason, provider: true, guessed: guessed})
			}
		}
	}
}

func (pod *podEntry) hasUsers() bool {
	return slices.ContainsFunc(pod.edges, func(e edge) bool { return e.provider })
}

// volumeServedBy returns a volume that has lost its pods and still needs provider.
func (p *planner) volumeServedBy(provider *podEntry) *csi.Attachment {
	if len(provider.services) == 0 {
		return nil
	}
	for i := range p.volumes.pending {
		a := &p.volumes.pending[i]
		use := csi.Use{Driver: a.Driver, Unknown: a.Driver == "" && a.Name == ""}
		if len(a.Users) == 0 && slices.ContainsFunc(provider.services, func(s csi.Service) bool { return s.Covers(use) }) {
			return a
		}
	}
	return nil
}
