// Package kubectl stands in for k8s.io/kubectl/pkg/drain. Import it under the
// name drain, and [RunNodeDrain] drains with drainkit: it evicts no pod in a
// loop, lets CSI providers outlast their users, and fails with the root cause.
//
// [Helper] is kubectl's own type, and kubectl's own code decides which pods may
// go. The permissions of kubectl's library suffice. With those of package
// drainer a drain also follows watches, waits for volumes, and explains more.
package kubectl
