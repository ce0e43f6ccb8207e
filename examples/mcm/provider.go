package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/drainkit/drainkit/lifecycle"
)

// soldOutClass is the machine class of which no instance can be created.
const soldOutClass = "sold-out"

type instance struct {
	id, node string
	machine  types.UID
	created  time.Time
	state    lifecycle.InstanceState
}

// memoryProvider stands in for a cloud. Its instances run no kubelet: a node
// registers when someone creates a Node with the instance's name and providerID.
type memoryProvider struct {
	clock clock.PassiveClock

	mu        sync.Mutex
	instances map[string]instance
}

func newMemoryProvider(clock clock.PassiveClock) *memoryProvider {
	return &memoryProvider{clock: clock, instances: map[string]instance{}}
}

func providerID(namespace, name string) string { return "memory://" + namespace + "/" + name }

// idOf refuses a Machine whose instance is a real one.
func idOf(m *v1alpha1.Machine) (string, error) {
	id := providerID(m.Namespace, m.Name)
	if m.Spec.ProviderID != "" && m.Spec.ProviderID != id {
		return "", fmt.Errorf("instance %s belongs to another provider", m.Spec.ProviderID)
	}
	return id, nil
}

// ensure returns the Machine's instance, which it creates on the first call.
func (p *memoryProvider) ensure(m *v1alpha1.Machine) (instance, error) {
	id, err := idOf(m)
	if err != nil {
		return instance{}, err
	}
	if m.Spec.Class.Name == soldOutClass {
		return instance{}, errors.New("no capacity for class " + soldOutClass)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if vm, ok := p.instances[id]; !ok || vm.machine != m.UID {
		p.instances[id] = instance{id: id, node: m.Name, machine: m.UID, created: p.clock.Now(), state: lifecycle.InstanceRunning}
	}
	return p.instances[id], nil
}

func (p *memoryProvider) delete(m *v1alpha1.Machine) (gone bool, err error) {
	id, err := idOf(m)
	if err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	vm := p.instances[id]
	vm.state = lifecycle.InstanceGone
	p.instances[id] = vm
	return true, nil
}

// state is unknown, and not gone, for an instance that this process never saw.
func (p *memoryProvider) state(id string) lifecycle.InstanceState {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.instances[id].state
}

// State implements reconciler.Instances.
func (p *memoryProvider) State(_ context.Context, node *corev1.Node) (lifecycle.InstanceState, error) {
	return p.state(node.Spec.ProviderID), nil
}
