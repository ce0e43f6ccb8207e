// Package cputime lets benchmarks report a figure that other load on the machine hardly changes.
package cputime

import (
	"syscall"
	"time"
)

// Seconds returns the processor time that this process has used.
func Seconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}
