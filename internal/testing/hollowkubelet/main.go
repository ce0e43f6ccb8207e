// Hollowkubelet runs the real kubelet's logic as one node, over a fake container
// runtime, mounter and disk, with CSI plugins that mount nothing. The fixtures of
// package controlplane start it, and package hollow says how they steer it.
//
// It refuses to run as root or to reach beyond loopback, and listens only on Unix
// sockets in its directory. The kubelet keeps its CSI drivers in package variables,
// so each node needs a process of its own.
//
// Usage: hollowkubelet DIRECTORY
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubemark"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/csi"
	"k8s.io/kubernetes/pkg/volume/emptydir"
	"k8s.io/kubernetes/pkg/volume/hostpath"

	"github.com/drainkit/drainkit/internal/testing/controlplane/hollow"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: hollowkubelet DIRECTORY")
	}
	check(run(os.Args[1]))
}

// check ends the process, which the fixtures report with the end of its log.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func run(dir string) error {
	if os.Geteuid() == 0 {
		return errors.New("refusing to run as root: a kubelet changes the machine")
	}
	client, err := connect(filepath.Join(dir, hollow.KubeconfigFile))
	if err != nil {
		return err
	}
	m := &machine{dir: dir}
	settings := m.settings()

	// kubemark.GetHollowKubeletConfig would listen on every address.
	flags := options.NewKubeletFlags()
	flags.RootDirectory, flags.CertDirectory, flags.HostnameOverride = dir, m.path("pki"), settings.Node
	flags.CloudProvider = "external" // or else the kubelet looks its name up in DNS
	config, err := options.NewKubeletConfiguration()
	if err != nil {
		return err
	}
	config.EnableServer, config.ReadOnlyPort, config.HealthzPort, config.Address = false, 0, 0, "127.0.0.1"
	config.MakeIPTablesUtilChains, config.CgroupsPerQOS, config.ProtectKernelDefaults = false, false, false
	config.EnableControllerAttachDetach, config.RegisterNode = true, true
	config.ResolverConfig, config.MaxOpenFiles, config.MaxPods = "", 4096, 250
	config.PodLogsDir, config.VolumePluginDir = m.path("logs"), m.path("flex")
	config.NodeStatusUpdateFrequency.Duration = settings.StatusPeriod
	config.EvictionHard = map[string]string{"nodefs.available": "10%"}
	config.EvictionPressureTransitionPeriod.Duration = time.Second
	config.RegistryPullQPS = 0 // no limit
	kubelet.ContainerLogsDir = m.path("container-logs")

	containers := newRuntime(m)
	go containers.follow()
	h := kubemark.NewHollowKubelet(flags, config, client, client, m, newImages(m), containers,
		reserving{cm.NewStubContainerManager(), settings.MilliCPU})
	h.KubeletDeps.ProbeManager = nil // selects the real one; the fake calls every container ready
	h.KubeletDeps.VolumePlugins = slices.Concat(csi.ProbeVolumePlugins(), emptydir.ProbeVolumePlugins(),
		hostpath.FakeProbeVolumePlugins(volume.VolumeConfig{}))
	h.Run(context.Background())
	return nil
}

func connect(kubeconfig string) (*kubernetes.Clientset, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	if server, err := url.Parse(config.Host); err != nil || !net.ParseIP(server.Hostname()).IsLoopback() {
		return nil, fmt.Errorf("refusing to join %s, which is not a loopback address", config.Host)
	}
	config.QPS, config.Burst, config.UserAgent = 50, 100, "kubelet"
	return kubernetes.NewForConfig(config)
}
