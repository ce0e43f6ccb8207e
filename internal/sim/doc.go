// Package sim is a deterministic model of a cluster, in virtual time.
//
// It holds real API objects and never changes one in place, so a copy of a
// Cluster is cheap and independent. Each controller is a function that lists
// the events it has due. Advance runs them in time order; a model checker can
// instead take any of Pending in any order.
//
// The model shares no code with the policies that it is used to judge.
package sim
