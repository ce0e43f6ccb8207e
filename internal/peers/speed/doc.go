// Package speed benchmarks drainctl beside kubectl's and cluster-api's drain
// code on a real control plane, and measures what a drain costs in a larger
// cluster. Its files need the build tag controlplane.
package speed
