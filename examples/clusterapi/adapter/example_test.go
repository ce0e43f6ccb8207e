package adapter_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/examples/clusterapi/adapter"
)

func Example() {
	// With a manager, wrap its config with adapter.Transport, and pass GetClient
	// and GetAPIReader. The fake client needs an index for each field selector.
	c := fake.NewClientBuilder().
		WithObjects(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker", UID: "1"}}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		Build()

	d, err := drainer.New(drainer.Config{Client: adapter.New(c, c)})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := d.Step(context.Background(), "worker")
	fmt.Println(plan.Outcome, err)
	// Output: Drained <nil>
}
