package evictor_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/drainkit/drainkit/taints/evictor"
)

func Example() {
	ctx := context.Background()
	clientset := fake.NewClientset(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker-1"}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}, Spec: corev1.PodSpec{NodeName: "worker-1"}},
	)

	client := evictor.NewClient(clientset)
	e, err := evictor.New(evictor.Config{
		Client:  client,
		Limiter: flowcontrol.NewTokenBucketPassiveRateLimiter(10, 50),
		OnEvent: func(e evictor.Event) { fmt.Println(e.Kind, e.Decision.Pod) },
	})
	if err != nil {
		log.Fatal(err)
	}

	taint := corev1.Taint{Key: "maintenance", Effect: corev1.TaintEffectNoExecute}
	if _, err := evictor.AddTaint(ctx, client, "worker-1", taint); err != nil {
		log.Fatal(err)
	}

	// In Reconcile. Requeue after an error too: other deadlines are still running.
	result, err := e.Step(ctx, "worker-1")
	if err != nil {
		log.Print(err)
	}
	fmt.Println("requeue after", result.RequeueAfter)

	// Output:
	// Scheduled shop/web
	// Evicted shop/web
	// requeue after 0s
}
