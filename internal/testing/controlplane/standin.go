package controlplane

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// workers is enough for every pod of a full node to stop at the same moment.
const workers = 128

// A task names one thing to bring up to date: a pod, a node's volumesInUse, or an attachment.
type task struct {
	node       string
	pod        types.UID
	attachment string
}

// standIn plays the kubelet of every fixture node that has no hollow one, and the attacher of every CSI driver.
type standIn struct {
	client      kubernetes.Interface
	queue       workqueue.TypedRateLimitingInterface[task]
	nodeCache   corelisters.NodeLister
	claims      corelisters.PersistentVolumeClaimLister
	volumes     corelisters.PersistentVolumeLister
	attachments storagelisters.VolumeAttachmentLister
	stop        func()

	mu        sync.Mutex // never held during a request
	kubelets  map[string]*kubelet
	drivers   map[string]DriverOptions
	attaching map[attachmentPhase]time.Time
}

func startStandIn(startCtx context.Context, client kubernetes.Interface) (*standIn, error) {
	factory := informers.NewSharedInformerFactory(client, 0)
	core, attachments := factory.Core().V1(), factory.Storage().V1().VolumeAttachments()
	s := &standIn{
		client: client,
		queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[task](10*time.Millisecond, time.Second)),
		nodeCache:   core.Nodes().Lister(),
		claims:      core.PersistentVolumeClaims().Lister(),
		volumes:     core.PersistentVolumes().Lister(),
		attachments: attachments.Lister(),
		kubelets:    map[string]*kubelet{},
		drivers:     map[string]DriverOptions{},
		attaching:   map[attachmentPhase]time.Time{},
	}
	for informer, handler := range map[cache.SharedIndexInformer]cache.ResourceEventHandler{
		core.Pods().Informer():  onChange(s.observePod),
		core.Nodes().Informer(): onChange(s.observeNode),
		attachments.Informer():  onChange(s.observeAttachment),
	} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return nil, err
		}
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	s.stop = func() {
		cancel()
		s.queue.ShutDown()
		running.Wait()
		factory.Shutdown()
	}
	factory.Start(ctx.Done())
	for kind, synced := range factory.WaitForCacheSync(startCtx.Done()) {
		if !synced {
			s.stop()
			return nil, fmt.Errorf("the stand-in kubelet could not list %v", kind)
		}
	}
	for range workers {
		running.Go(func() { s.work(ctx) })
	}
	return s, nil
}

func onChange[T any](changed func(obj T, gone bool)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(obj.(T), false) },
		UpdateFunc: func(_, obj any) { changed(obj.(T), false) },
		DeleteFunc: func(obj any) {
			if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = missed.Obj
			}
			changed(obj.(T), true)
		},
	}
}

func (s *standIn) work(ctx context.Context) {
	for {
		t, shutDown := s.queue.Get()
		if shutDown {
			return
		}
		var err error
		switch {
		case t.attachment != "":
			err = s.syncAttachment(ctx, t)
		case t.pod != "":
			err = s.syncPod(ctx, t)
		default:
			err = s.syncVolumesInUse(ctx, t.node)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			s.queue.AddRateLimited(t)
		} else {
			s.queue.Forget(t)
		}
		s.queue.Done(t)
	}
}

// due reports whether at has come, and otherwise queues t for then.
func (s *standIn) due(t task, at time.Time) bool {
	wait := time.Until(at)
	if wait > 0 {
		s.queue.AddAfter(t, wait)
	}
	return wait <= 0
}

// configure changes a node's kubelet, if it has one, and lets it look at everything again.
func (s *standIn) configure(node string, change func(*kubelet)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := s.kubelets[node]; k != nil {
		change(k)
		s.wake(node, k)
	}
}

func (s *standIn) wake(node string, k *kubelet) {
	s.queue.Add(task{node: node})
	for uid := range k.pods {
		s.queue.Add(task{node: node, pod: uid})
	}
}
