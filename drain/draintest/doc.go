// Package draintest tests your drain policy and the controller around it, with
// no cluster.
//
// [Check] runs the guarantees on a Policy: it drains random clusters through
// the real runner while injecting faults, and on a failure prints the smallest
// cluster that still fails, with the story of its drain.
//
// [Cluster] is the same model behind a kubernetes.Interface. Unlike in the
// plain fake clientset, evictions, budgets, finalizers and preconditions work.
package draintest
