package main

import (
	"context"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	critest "k8s.io/cri-api/pkg/apis/testing"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

// runtime runs each container, init containers too, until it is stopped or its pod's
// annotations end it. The fake's lock also guards plugins.
type runtime struct {
	*critest.FakeRuntimeService
	machine *machine
	plugins map[string]*plugin // those that serve, by driver
}

func newRuntime(m *machine) *runtime {
	critest.FakePodSandboxIPs = []string{"127.77.1.1"}
	fake := critest.NewFakeRuntimeService()
	fake.FakeStatus = &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{
		{Type: cri.RuntimeReady, Status: true}, {Type: cri.NetworkReady, Status: true}}}
	return &runtime{fake, m, map[string]*plugin{}}
}

// running returns the pod of a container that runs, or nil. It needs the lock.
func (r *runtime) running(id string) *critest.FakePodSandbox {
	if c := r.Containers[id]; c != nil && c.State == cri.ContainerState_CONTAINER_RUNNING {
		return r.Sandboxes[c.SandboxID]
	}
	return nil
}

func (r *runtime) StartContainer(ctx context.Context, id string) error {
	if err := r.FakeRuntimeService.StartContainer(ctx, id); err != nil {
		return err
	}
	r.Lock()
	defer r.Unlock()
	if pod := r.running(id); pod != nil {
		r.machine.record(hollow.ContainerStarted, pod.Metadata.Name)
		if runFor, err := time.ParseDuration(pod.Annotations[hollow.CompleteAfter]); err == nil {
			time.AfterFunc(runFor, func() { r.stop(id) })
		}
	}
	r.syncPlugins()
	return nil
}

func (r *runtime) StopContainer(_ context.Context, id string, graceSeconds int64) error {
	r.Lock()
	pod := r.running(id)
	r.Unlock()
	if pod != nil {
		delay, err := time.ParseDuration(pod.Annotations[hollow.StopDelay])
		if err != nil {
			delay = r.machine.settings().StopDelay
		}
		time.Sleep(min(delay, time.Duration(graceSeconds)*time.Second))
		r.stop(id)
	}
	return nil
}

func (r *runtime) stop(id string) {
	r.Lock()
	defer r.Unlock()
	r.exit(id, 0, "Completed")
	r.syncPlugins()
}

// exit needs the lock.
func (r *runtime) exit(id string, code int32, reason string) {
	if pod := r.running(id); pod != nil {
		c := r.Containers[id]
		c.State, c.FinishedAt, c.ExitCode, c.Reason = cri.ContainerState_CONTAINER_EXITED, time.Now().UnixNano(), code, reason
		r.machine.record(hollow.ContainerStopped, pod.Metadata.Name)
	}
}

// follow carries out changes of the settings, for ever.
func (r *runtime) follow() {
	for range time.Tick(50 * time.Millisecond) {
		r.Lock()
		r.Called = nil // the fake would keep every call
		r.syncPlugins()
		r.Unlock()
	}
}

// syncPlugins serves the drivers that should be served, and no others. It needs the lock.
func (r *runtime) syncPlugins() {
	settings, wanted := r.machine.settings(), map[string]bool{}
	for driver, podless := range settings.Podless {
		wanted[driver] = podless
	}
	for id, c := range r.Containers {
		pod := r.running(id)
		if pod == nil || c.Metadata.Name != hollow.MainContainer || pod.Labels[hollow.PluginLabel] == "" {
			continue
		}
		driver := pod.Labels[hollow.PluginLabel]
		if wanted[driver] = true; settings.Crashing[driver] {
			r.exit(id, 1, "Error")
		}
	}
	serves := func(driver string) bool {
		return wanted[driver] && !settings.Stopped[driver] && !settings.Crashing[driver]
	}
	for driver, p := range r.plugins {
		if !serves(driver) {
			p.stop()
			delete(r.plugins, driver)
		}
	}
	for driver := range wanted {
		if serves(driver) && r.plugins[driver] == nil {
			r.plugins[driver] = startPlugin(r.machine, driver)
		}
	}
}
