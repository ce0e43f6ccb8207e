package main

import (
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const leaseName = "drainkit-mcm"

// lead calls serve once this process holds the Lease, and ends it if the Lease is
// lost. The Lease is given up only after serve has returned.
func lead(ctx context.Context, leases coordinationclient.LeasesGetter, namespace string, serve func(context.Context) error) error {
	terms := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{Client: leases, LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: leaseName},
			LockConfig: resourcelock.ResourceLockConfig{Identity: string(uuid.NewUUID())}},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(term context.Context) { terms <- term }, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	var election sync.WaitGroup
	election.Go(func() { elector.Run(campaign) })
	defer election.Wait()
	defer resign()

	select {
	case <-ctx.Done():
		return nil
	case term := <-terms:
		serving, stop := context.WithCancel(ctx)
		defer stop()
		context.AfterFunc(term, stop)
		if err := serve(serving); err != nil || term.Err() == nil {
			return err
		}
		return errors.New("lost the Lease " + leaseName)
	}
}
