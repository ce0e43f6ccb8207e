package draintest

import (
	"cmp"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/internal/sim/judge"
	"github.com/drainkit/drainkit/internal/sim/worlds"
)

// maxHooks is how many hooks fit in a workload's bit set.
const maxHooks = 30

// Check fails the test if the policy breaks a guarantee in any of 300 seeded
// clusters, or if one of its filters panics, changes its input, or gives two
// answers to one question.
func Check(t testing.TB, policy drain.Policy) {
	t.Helper()
	Config{}.Check(t, policy)
}

// Config adapts a check to a policy.
type Config struct {
	// Pods are hooks that give generated pods what your filters look for, such
	// as labels and annotations. Each workload gets a random few of them, or
	// none. The maps in the pod's metadata are not nil. A hook must keep the
	// label "app", and its changes to name, namespace and status are ignored.
	Pods []func(pod *corev1.Pod)
	// NamespaceLabels are put on the pods' namespace.
	NamespaceLabels map[string]string
	// Worlds is how many clusters to try. The default is 300.
	Worlds int
	// Seed picks the first of them.
	Seed int
}

// Check is like the function [Check]. A Policy.Deadline is moved to ten minutes
// after the start of each drain.
func (c Config) Check(t testing.TB, policy drain.Policy) {
	t.Helper()
	if err := policy.Validate(); err != nil {
		t.Errorf("draintest: %v", err)
		return
	}
	if c.Worlds < 0 || len(c.Pods) > maxHooks {
		t.Errorf("draintest: Config.Worlds must not be negative, and Config.Pods may hold at most %d hooks", maxHooks)
		return
	}
	subject := judge.Subject{Policy: &policy, CheckPurity: true, Custom: worlds.Custom{Hooks: c.Pods, NamespaceLabels: c.NamespaceLabels}}
	generator := worlds.Generator(false, len(c.Pods))
	for i := range cmp.Or(c.Worlds, 300) {
		world := generator.Example(c.Seed + i)
		violation := judge.Run(world, subject).Violation
		if violation == nil {
			continue
		}
		story, smallest := judge.Transcript(judge.Shrink(world, subject, violation.Guarantee), subject)
		// A filter with a memory may not fail the same way twice.
		violation = cmp.Or(smallest.Violation, violation)
		t.Errorf("draintest: the policy breaks %s with seed %d: %s\nThe smallest failing cluster, and its drain:\n%s",
			violation.Guarantee, c.Seed+i, violation.Detail, story)
		return
	}
}
