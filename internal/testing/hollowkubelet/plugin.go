package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"path/filepath"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

// plugin is a CSI node plugin and its registrar. It mounts nothing.
type plugin struct {
	spec.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	machine          *machine
	driver, endpoint string
	server           *grpc.Server
	listeners        []net.Listener
}

func startPlugin(m *machine, driver string) *plugin {
	// A socket's path may have about 100 bytes, so the driver's name is not in it.
	socket := fmt.Sprintf("%x.sock", crc32.ChecksumIEEE([]byte(driver)))
	p := &plugin{machine: m, driver: driver, endpoint: m.path("plugins", socket), server: grpc.NewServer()}
	spec.RegisterNodeServer(p.server, p)
	registration.RegisterRegistrationServer(p.server, p)
	m.record(hollow.PluginUp, driver)
	for _, path := range []string{p.endpoint, m.path("plugins_registry", socket)} {
		check(os.MkdirAll(filepath.Dir(path), 0o750))
		listener, err := net.Listen("unix", path)
		check(err)
		p.listeners = append(p.listeners, listener)
		go p.server.Serve(listener) //nolint:errcheck // it fails only once stopped
	}
	return p
}

// stop unlinks both sockets, as a registrar does on SIGTERM.
func (p *plugin) stop() {
	p.server.Stop()
	for _, listener := range p.listeners {
		listener.Close() // in case Serve has yet to take it
	}
	p.machine.record(hollow.PluginDown, p.driver)
}

func (p *plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: p.driver, Endpoint: p.endpoint, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*plugin) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (p *plugin) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: p.machine.settings().Node}, nil
}

func (*plugin) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	stages := &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}}
	return &spec.NodeGetCapabilitiesResponse{Capabilities: []*spec.NodeServiceCapability{{Type: stages}}}, nil
}

func (p *plugin) NodeStageVolume(_ context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	p.machine.record(hollow.Staged, r.VolumeId)
	return &spec.NodeStageVolumeResponse{}, nil
}

func (p *plugin) NodeUnstageVolume(_ context.Context, r *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	p.machine.record(hollow.Unstaged, r.VolumeId)
	return &spec.NodeUnstageVolumeResponse{}, nil
}

// volumeAt takes a volume's name from the kubelet's path, .../NAME/mount, as an inline volume's ID is a hash.
func volumeAt(target string) string { return filepath.Base(filepath.Dir(target)) }

func (p *plugin) NodePublishVolume(_ context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	p.machine.record(hollow.Published, volumeAt(r.TargetPath))
	return &spec.NodePublishVolumeResponse{}, os.MkdirAll(r.TargetPath, 0o750)
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	p.machine.record(hollow.Unpublished, volumeAt(r.TargetPath))
	return &spec.NodeUnpublishVolumeResponse{}, os.RemoveAll(r.TargetPath)
}
