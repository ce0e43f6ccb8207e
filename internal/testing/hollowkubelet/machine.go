package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	infov1 "github.com/google/cadvisor/info/v1"
	infov2 "github.com/google/cadvisor/info/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cadvisortest "k8s.io/kubernetes/pkg/kubelet/cadvisor/testing"
	"k8s.io/kubernetes/pkg/kubelet/cm"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

// machine is the node's directory, and the hardware that cAdvisor would report.
type machine struct {
	cadvisortest.Fake
	dir string
}

func (m *machine) path(parts ...string) string { return filepath.Join(m.dir, filepath.Join(parts...)) }

// settings reads the file each time, so a change holds from the moment that it is made.
func (m *machine) settings() (s hollow.Settings) {
	text, err := os.ReadFile(m.path(hollow.SettingsFile))
	check(err)
	check(json.Unmarshal(text, &s))
	return s
}

func (m *machine) record(kind hollow.EventKind, subject string) {
	file, err := os.OpenFile(m.path(hollow.EventsFile), os.O_WRONLY|os.O_APPEND, 0)
	check(err)
	check(errors.Join(json.NewEncoder(file).Encode(hollow.Event{At: time.Now(), Kind: kind, Subject: subject}), file.Close()))
}

func cores(milliCPU int64) int64 { return (milliCPU + 999) / 1000 }

func (m *machine) MachineInfo() (*infov1.MachineInfo, error) {
	return &infov1.MachineInfo{NumCores: int(cores(m.settings().MilliCPU)), MemoryCapacity: 256 << 30}, nil
}

func (*machine) ContainerInfoV2(name string, _ infov2.RequestOptions) (map[string]infov2.ContainerInfo, error) {
	return map[string]infov2.ContainerInfo{name: {Stats: []*infov2.ContainerStats{{Timestamp: time.Now()}}}}, nil
}

func (m *machine) RootFsInfo() (infov2.FsInfo, error) {
	const capacity = 100 << 30
	free := uint64(80 << 30)
	if m.settings().DiskFull {
		free = 1 << 30
	}
	return infov2.FsInfo{Timestamp: time.Now(), Device: "fake", Capacity: capacity, Available: free, Usage: capacity - free}, nil
}

func (m *machine) GetDirFsInfo(string) (infov2.FsInfo, error)             { return m.RootFsInfo() }
func (m *machine) ImagesFsInfo(context.Context) (infov2.FsInfo, error)    { return m.RootFsInfo() }
func (m *machine) ContainerFsInfo(context.Context) (infov2.FsInfo, error) { return m.RootFsInfo() }

// reserving keeps back the part of a core that is not to be allocatable.
type reserving struct {
	cm.ContainerManager
	milliCPU int64
}

func (r reserving) GetNodeAllocatableReservation() corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(1000*cores(r.milliCPU)-r.milliCPU, resource.DecimalSI)}
}
