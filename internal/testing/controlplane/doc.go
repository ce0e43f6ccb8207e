// Package controlplane runs a real Kubernetes control plane on loopback for
// tests: etcd, kube-apiserver, kube-controller-manager and kube-scheduler, with
// a stand-in kubelet and CSI attacher inside the test process.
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
package controlplane
