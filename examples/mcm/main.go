// Command mcm creates and deletes Gardener Machines with drainkit, over a
// provider whose instances exist only in memory.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := start(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mcm:", err)
		os.Exit(1)
	}
}

func start(ctx context.Context) error {
	o := options{provider: newMemoryProvider(clock.RealClock{})}
	targetPath := flag.String("target-kubeconfig", "", "kubeconfig of the cluster that has the nodes (required)")
	controlPath := flag.String("control-kubeconfig", "", "kubeconfig of the cluster that has the Machines (default: the target)")
	flag.StringVar(&o.namespace, "namespace", "", "namespace of the target cluster's Machines (required)")
	flag.IntVar(&o.workers, "workers", 1, "number of workers")
	elect := flag.Bool("leader-elect", false, "serve only while holding the Lease "+leaseName+" in the Machines' namespace")
	flag.Parse()
	// Neither has a default: where no Machine is found, every managed node looks orphaned.
	if *targetPath == "" || o.namespace == "" {
		return errors.New("--target-kubeconfig and --namespace are required")
	}
	if o.workers < 1 {
		return errors.New("--workers must be at least 1")
	}

	target, err := clientcmd.BuildConfigFromFlags("", *targetPath)
	if err != nil {
		return fmt.Errorf("--target-kubeconfig: %w", err)
	}
	control, err := clientcmd.BuildConfigFromFlags("", cmp.Or(*controlPath, *targetPath))
	if err != nil {
		return fmt.Errorf("--control-kubeconfig: %w", err)
	}
	target.QPS, target.Burst, control.QPS, control.Burst = 20, 30, 20, 30
	if o.target, err = kubernetes.NewForConfig(target); err != nil {
		return err
	}
	if o.control, err = versioned.NewForConfig(control); err != nil {
		return err
	}
	// An informer would retry a missing CRD or permission for ever.
	if _, err := o.control.MachineV1alpha1().Machines(o.namespace).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("list Machines: %w", err)
	}
	if !*elect {
		return run(ctx, o)
	}
	leases, err := coordinationclient.NewForConfig(control)
	if err != nil {
		return err
	}
	return lead(ctx, leases, o.namespace, func(ctx context.Context) error { return run(ctx, o) })
}
