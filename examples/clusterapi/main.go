// Command clusterapi deletes the cluster-api Machines of one Cluster with
// drainkit: hooks, drain, volume wait, infrastructure, Node and finalizer.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/drainkit/drainkit/drain"
	"github.com/drainkit/drainkit/drain/adapter/controllerruntime"
	"github.com/drainkit/drainkit/drain/drainer"
	"github.com/drainkit/drainkit/lifecycle/reconciler"
)

type options struct {
	management, workload *rest.Config
	namespace, cluster   string
	metricsAddress       string
	shadow               bool
	registry             prometheus.Registerer
}

func main() {
	ctrl.SetLogger(klog.Background())
	o, err := parseFlags()
	if err == nil {
		err = run(ctrl.SetupSignalHandler(), o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "clusterapi:", err)
		os.Exit(1)
	}
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.namespace, "namespace", "default", "namespace of the Cluster")
	flag.StringVar(&o.cluster, "cluster", "", "name of the Cluster whose Machines are handled (required)")
	flag.StringVar(&o.metricsAddress, "metrics-bind-address", "127.0.0.1:8080", "address of the metrics endpoint, or 0 for none")
	flag.BoolVar(&o.shadow, "shadow", false, "write nothing, and log a diagnosis of the drains that cluster-api runs itself")
	workload := flag.String("workload-kubeconfig", "", "kubeconfig of the cluster that has the nodes (required)")
	flag.Parse()
	// There is no default: in the wrong cluster every node looks gone, and none is drained.
	if o.cluster == "" || *workload == "" {
		return o, errors.New("--cluster and --workload-kubeconfig are required")
	}
	if o.workload, err = clientcmd.BuildConfigFromFlags("", *workload); err != nil {
		return o, fmt.Errorf("--workload-kubeconfig: %w", err)
	}
	o.workload.QPS, o.workload.Burst = 20, 30
	o.registry = metrics.Registry
	o.management, err = ctrl.GetConfig()
	return o, err
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme))
}

// run serves until ctx ends.
func run(ctx context.Context, o options) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(o.management, ctrl.Options{
		Scheme:  scheme,
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{o.namespace: {}}},
		Metrics: metricsserver.Options{BindAddress: o.metricsAddress},
	})
	if err != nil {
		return err
	}
	r, err := newReconciler(mgr, o)
	if err != nil {
		return err
	}

	ours := func(obj client.Object) bool { return obj.(*clusterv1.Machine).Spec.ClusterName == o.cluster }
	everyMachine := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
		var machines clusterv1.MachineList
		if err := mgr.GetClient().List(ctx, &machines); err != nil {
			mgr.GetLogger().Error(err, "Cannot list Machines")
		}
		for _, m := range machines.Items {
			if ours(&m) {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&m)})
			}
		}
		return requests
	})
	err = ctrl.NewControllerManagedBy(mgr).
		For(&clusterv1.Machine{}, builder.WithPredicates(predicate.NewPredicateFuncs(ours))).
		Watches(&clusterv1.Cluster{}, everyMachine).
		Watches(&clusterv1.MachineDrainRule{}, everyMachine).
		WithOptions(controller.Options{
			// An error discards RequeueAfter, and the default backoff would outlast a phase's timeout.
			RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 10*time.Second),
			SkipNameValidation: ptr.To(true), // so that a process may call run again
		}).
		Complete(r)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newReconciler(mgr ctrl.Manager, o options) (reconcile.Reconciler, error) {
	workload, err := controllerruntime.New(o.workload)
	if err != nil {
		return nil, err
	}
	cached, err := cluster.New(o.workload)
	if err != nil {
		return nil, err
	}
	if err := mgr.Add(cached); err != nil {
		return nil, err
	}
	attachments := controllerruntime.Cache(cached.GetCache(), drain.KindAttachment)
	if o.shadow {
		return &shadowReconciler{mgr.GetClient(), drainer.Config{Client: workload, Cache: attachments}, map[types.NamespacedName]*machineShadow{}}, nil
	}

	telemetry, err := controllerruntime.NewTelemetry(mgr.GetEventRecorder("drainkit"), o.registry)
	if err != nil {
		return nil, err
	}
	nodes, err := reconciler.New(reconciler.Config{
		Client:  workload,
		Cache:   attachments,
		OnEvent: telemetry.Reconciler(mgr.GetLogger(), clusterv1.GroupVersion.WithKind("Machine")),
	})
	if err != nil {
		return nil, err
	}
	return reconcile.AsReconciler(mgr.GetClient(), &machineReconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), nodes: nodes}), nil
}
