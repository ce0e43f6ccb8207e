package drainer_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

func ExampleDrainer_RunPool() {
	ctx := context.Background()
	clientset := fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "b"}})
	d, err := drainer.New(drainer.Config{Client: drainer.NewClient(clientset)})
	if err != nil {
		log.Fatal(err)
	}
	err = d.RunPool(ctx, drainer.Pool{Nodes: []string{"a", "b"}, Parallel: 2,
		OnDone: func(node string, plan drain.Plan, err error) { fmt.Println(node, plan.Outcome, err) }})
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// a Drained <nil>
	// b Drained <nil>
}
