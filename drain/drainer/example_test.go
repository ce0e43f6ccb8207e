package drainer_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/drainer"
)

// A controller calls Step from its Reconcile, with a filter of its own.
func ExampleDrainer_Step() {
	ctx := context.Background()
	clientset := newCluster(managedPod("web-1"), managedPod("backup-1"))

	waitForBackups := drain.PodFilterFunc(func(pod *corev1.Pod, _ drain.Context) drain.Verdict {
		if pod.Labels["app"] == "backup" {
			return drain.Verdict{Decision: drain.WaitCompleted, Reason: "a backup is running"}
		}
		return drain.Verdict{}
	})
	d, err := drainer.New(drainer.Config{
		Client: drainer.NewClient(clientset),
		Policy: drain.Policy{}.With(waitForBackups),
	})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := d.Step(ctx, "worker")
	if err != nil {
		log.Fatal(err)
	}
	// Reconcile would put plan.Message() in a condition, and requeue after plan.RequeueAfter.
	fmt.Println(plan.Outcome)
	for _, pod := range plan.Pods {
		fmt.Println(pod.Pod, pod.State)
	}
	// Output:
	// Progressing
	// Pod shop/backup-1 Awaited
	// Pod shop/web-1 Terminating
}

// A program that can wait calls Run.
func Example() {
	clientset := newCluster(managedPod("web-1"), managedPod("web-2"))

	d, err := drainer.New(drainer.Config{
		Client: drainer.NewClient(clientset),
		OnEvent: func(e drainer.Event) {
			if e.Kind == drainer.Accepted {
				fmt.Println("evicted", e.Action.Pod)
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := d.Run(context.Background(), "worker")
	fmt.Println(plan.Outcome, err)
	// Output:
	// evicted Pod shop/web-1
	// evicted Pod shop/web-2
	// Drained <nil>
}
