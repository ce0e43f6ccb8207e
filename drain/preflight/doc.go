// Package preflight answers, before anything is cordoned: which of these nodes
// can drain, what blocks the others, and which may go together?
//
// [Check] plans the drain of each node and groups the blockers by root cause.
// It sorts the nodes into waves that overdraw no shared budget, keep a backend
// of each fail-closed webhook, CSI controller and storage server, and leave
// room for the displaced pods. It warns where pods plainly have nowhere to go.
//
// Every wave is worked out from where the pods are now. A drain moves pods onto
// the nodes of later waves, so check again after each one.
//
// Like package drain it is pure: no client, clock or goroutine, and the same
// report for any order of input.
package preflight
