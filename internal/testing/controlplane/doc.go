// Package controlplane runs a real Kubernetes control plane on loopback for
// tests: etcd, kube-apiserver, kube-controller-manager and kube-scheduler, with
// a CSI attacher inside the test process, and a choice of two kubelets.
//
// Tests that use it carry the build tag "controlplane" and are run by
// .ci/controlplane. A package shares one plane:
//
//	var plane *controlplane.Plane
//
//	func TestMain(m *testing.M) { os.Exit(controlplane.Main(m, &plane, controlplane.Options{})) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		f := plane.Fixture(t)
//		a := f.Node("a", controlplane.NodeOptions{})
//		f.Deployment("web", 3)
//		f.WaitReady("web", 3) // all on a, the only node so far
//		f.Node("b", controlplane.NodeOptions{})
//		user := f.User("drainer", rules...)
//		// Drain a.Name with user.Client, then look at f.PodsOn(a) and user.Requests().
//	}
//
// A [Fixture] owns a namespace and some nodes, and its pods run only there. The
// stand-in kubelet ignores pods on nodes that no fixture made.
//
// # Kubelets
//
// By default a node is run by a stand-in, which is free and immediate. It ends a pod
// as kubelets do since 1.27: the containers stop and the phase turns terminal, the
// volumes are unmounted, and then the pod goes. A pod that never ran stays Pending until
// the unmount. With [NodeOptions.KubeletVersion] set to [OldKubelet], every pod keeps its
// phase until then.
//
// With [NodeOptions.Hollow], the node is run by the real kubelet's code over a fake runtime,
// in an unprivileged process of its own. That takes seconds to start, so run several cases
// on one, and put "Hollow" in the test's name. Use it for whatever depends on the order
// or timing of termination, mounts and admission. It differs from the stand-in thus:
//
//   - Its CSINode lists a driver only while the plugin serves. The stand-in's lists all.
//   - A plugin serves until its main container exits, not just until its pod is deleted.
//   - It backs off as a real one does: from 10 s after a crash or a failed pull, and
//     from 0.5 s to 2 min after a failed unmount. Mend a fault soon, or raise [Fixture.Timeout].
//   - It refuses a pod that does not fit, and under disk pressure it evicts.
//   - Init containers run until they are stopped, which keeps a pod Pending with its volumes mounted.
//   - Probes, [NeverReady], and volumes other than CSI, emptyDir and hostPath do not work.
//
// # Volumes and faults
//
// These work on both kubelets:
//
//	driver := f.Driver("disk", controlplane.DriverOptions{NeedsPlugin: true})
//	f.DaemonSet("plugin", controlplane.PluginFor(driver), controlplane.Critical())
//	f.Claim("data", driver)
//	f.StatefulSet("db", 1, controlplane.Mount("data")) // or MountInline
//
//	a.SetPlugin(driver, controlplane.PluginCrashing) // or PluginStopped; PluginHealthy mends it
//	a.SetPullError("plugin", true)                   // then delete the pod, and its successor cannot start
//	a.SetPullError("db", true)                       // a new db pod is Pending with its volume mounted
//	a.SetDiskPressure(true)
//	a.SetDetachError("the disk is busy")
//	a.Kill(since)
//
// A volume's users cannot start before its plugin, so to provoke a preemption, start
// them all and then raise the request in the plugin's DaemonSet.
//
// # The order of events
//
// [Node.Timeline] has what happened on the machine and in the API, and [Node.WaitFor] asserts on it:
//
//	a.WaitFor(start, controlplane.At(controlplane.Unpublished, f.Volume("data")), controlplane.At(controlplane.PodGone, "db-0"))
//
// A test that fails with a hollow node logs its timeline and the end of its kubelet's log.
package controlplane
