package controllerruntime_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/adapter/controllerruntime"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/drain/preset"
)

func Example() {
	ctx := context.Background()
	// A ConfigMap stands in for the host's Machine. The fake client needs an index for each field selector.
	machine := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "machine", UID: "2"}}
	management := fake.NewClientBuilder().
		WithObjects(machine, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker", UID: "1"}}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		Build()
	// A manager would use New(mgr.GetConfig()), its recorder and metrics.Registry, and GetAPIReader as apiReader.
	workload, apiReader := controllerruntime.FromClient(management, management), management
	telemetry, err := controllerruntime.NewTelemetry(nil, nil)
	if err != nil {
		log.Fatal(err)
	}

	d, err := drainer.New(drainer.Config{
		Client:  workload,
		Policy:  preset.ClusterAPI(preset.ClusterAPIOptions{MachineLabels: machine.Labels, MachineAnnotations: machine.Annotations}),
		DrainID: string(machine.UID),
		Store:   controllerruntime.NewStore(management, apiReader, machine.DeepCopy(), drain.ProgressAnnotation),
		OnEvent: telemetry.Drainer(logf.FromContext(ctx), machine),
	})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := d.Step(ctx, "worker")
	if err == nil {
		err = management.Get(ctx, client.ObjectKeyFromObject(machine), machine)
	}
	fmt.Println(plan.Outcome, err, len(machine.Annotations))
	// Output: Drained <nil> 1
}
