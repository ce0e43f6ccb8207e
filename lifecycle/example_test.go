package lifecycle_test

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drainkit/drainkit/lifecycle"
)

// A node's machine is missing. That is acted on only once it is confirmed.
func Example() {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker-1", Finalizers: []string{lifecycle.DefaultFinalizer}}}
	facts := lifecycle.Facts{Nodes: []*corev1.Node{node}}

	var policy lifecycle.FinalizerPolicy
	fmt.Println(policy.Decide(node, lifecycle.DefaultFinalizer, facts, time.Now()).Action)
	facts.MachinesConfirmed = true
	fmt.Println(policy.Decide(node, lifecycle.DefaultFinalizer, facts, time.Now()).Action)
	// Output:
	// ReadMachines
	// DeleteNode
}

func ExampleCreationPolicy_Status() {
	started := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	status := lifecycle.CreationPolicy{}.Status(lifecycle.CreationFacts{
		Machine:         lifecycle.Machine{Name: "worker-1", ProviderID: "vm://101", Created: started},
		InstanceCreated: started.Add(time.Minute),
		NodeRead:        true,
	}, started.Add(time.Hour))
	fmt.Println(status.Phase, status.Reason, status.TimedOut)
	// Output: WaitingForRegistration RegistrationTimeout true
}
