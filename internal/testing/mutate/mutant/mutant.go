// Package mutant switches on one of the bugs that the mutate command has
// compiled into a test binary. Only the code that it rewrites imports this.
package mutant

import (
	"fmt"
	"os"
	"runtime/metrics"
	"strconv"
	"sync"
	"time"
)

// Variable holds the number of the bug, from 1. Without it none is on, and the
// process prints Reached and a number the first time that it comes to a bug's place.
const (
	Variable = "DRAINKIT_MUTANT"
	Reached  = "mutant reached:"
)

// maxMemory ends a bug that allocates without end, before it harms the machine.
const maxMemory = 2 << 30

var (
	active, _ = strconv.Atoi(os.Getenv(Variable))
	reached   sync.Map
)

func init() {
	if active == 0 {
		return
	}
	go func() {
		sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
		for range time.Tick(100 * time.Millisecond) {
			if metrics.Read(sample); sample[0].Value.Uint64() > maxMemory {
				panic("the mutant allocates without end")
			}
		}
	}()
}

// On reports whether bug n is switched on.
func On(n int) bool {
	if active == 0 {
		if _, again := reached.Load(n); !again {
			reached.Store(n, true)
			fmt.Fprintln(os.Stderr, Reached, n)
		}
	}
	return n == active
}

// Pick returns wrong under bug n, and else right.
func Pick[T any](n int, right, wrong T) T {
	if On(n) {
		return wrong
	}
	return right
}
