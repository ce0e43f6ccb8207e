package reconciler_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/drainkit/drainkit/lifecycle"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

// One function stands in for a cloud controller.
func Example() {
	ctx, clientset := context.Background(), fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker-1"}})
	lookUp := func(context.Context, *corev1.Node) (lifecycle.InstanceState, error) {
		return lifecycle.InstanceGone, nil
	}

	r, err := reconciler.New(reconciler.Config{
		Client:    reconciler.NewClient(clientset),
		Instances: reconciler.InstancesFunc(lookUp),
	})
	if err != nil {
		log.Fatal(err)
	}
	results, err := r.Sweep(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(results[0].Node, results[0].DeadNode.Action, results[0].DeadNode.Reason)
	// Output: worker-1 DeleteNode InstanceGone
}

func ExampleReconciler_StepDeletion() {
	ctx, clientset := context.Background(), fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker-1"}})
	r, err := reconciler.New(reconciler.Config{Client: reconciler.NewClient(clientset)})
	if err != nil {
		log.Fatal(err)
	}
	deleteVM := func(context.Context) (gone bool, err error) { return true, nil }

	var stored string // a host keeps this on its machine
	for range 2 {     // and calls again after result.RequeueAfter
		result, err := r.StepDeletion(ctx, reconciler.Deletion{
			Machine:        lifecycle.Machine{Name: "machine-1", NodeName: "worker-1"},
			State:          stored,
			DeleteInstance: deleteVM,
		})
		stored = result.State
		fmt.Println(result.Plan.Phase, err)
	}
	// Output:
	// DeleteInstance <nil>
	// Done <nil>
}
