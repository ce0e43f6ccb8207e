package kube

import (
	"context"
	"encoding/json"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// Evict posts one eviction and returns the server's first answer.
func (c Client) Evict(ctx context.Context, e *policyv1.Eviction) error {
	var err error
	if core := c.cs.CoreV1(); isReal(core.RESTClient()) {
		// JSON, as the core group's client cannot encode a policy object as protobuf.
		body := *e
		body.APIVersion, body.Kind = "policy/v1", "Eviction"
		var data []byte
		if data, err = json.Marshal(&body); err != nil {
			return err
		}
		err = once(core.RESTClient().Post(), "pods", e.Namespace).Name(e.Name).SubResource("eviction").
			SetHeader("Content-Type", "application/json").Body(data).Do(ctx).Error()
	} else {
		err = core.Pods(e.Namespace).EvictV1(ctx, e)
	}
	return describe(err, "create", "pods/eviction", e.Namespace, e.Name)
}

// DeletePod deletes a pod. The caller pins its UID in opts.
func (c Client) DeletePod(ctx context.Context, namespace, name string, opts metav1.DeleteOptions) error {
	var err error
	if core := c.cs.CoreV1(); isReal(core.RESTClient()) {
		err = once(core.RESTClient().Delete(), "pods", namespace).Name(name).Body(&opts).Do(ctx).Error()
	} else {
		err = core.Pods(namespace).Delete(ctx, name, opts)
	}
	return describe(err, "delete", "pods", namespace, name)
}

// DeleteNode deletes a node. The caller pins its UID in opts.
func (c Client) DeleteNode(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	var err error
	if core := c.cs.CoreV1(); isReal(core.RESTClient()) {
		err = once(core.RESTClient().Delete(), "nodes", "").Name(name).Body(&opts).Do(ctx).Error()
	} else {
		err = core.Nodes().Delete(ctx, name, opts)
	}
	return describe(err, "delete", "nodes", "", name)
}

// PatchNode writes the difference between two copies of a node, and fails with
// a conflict unless the node is still at old's resourceVersion. Unlike an
// update, it keeps fields that this client's types do not know.
func (c Client) PatchNode(ctx context.Context, old, changed *corev1.Node) (*corev1.Node, error) {
	// The versions differ between the two sides, so the patch carries it.
	unversioned := *old
	unversioned.ResourceVersion = ""
	pinned := *changed
	pinned.ResourceVersion = old.ResourceVersion
	before, err := json.Marshal(&unversioned)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(&pinned)
	if err != nil {
		return nil, err
	}
	patch, err := jsonpatch.CreateMergePatch(before, after)
	if err != nil {
		return nil, err
	}

	opts := metav1.PatchOptions{FieldManager: FieldManager}
	node := &corev1.Node{}
	if core := c.cs.CoreV1(); isReal(core.RESTClient()) {
		err = once(core.RESTClient().Patch(types.MergePatchType), "nodes", "").Name(old.Name).
			VersionedParams(&opts, scheme.ParameterCodec).Body(patch).Do(ctx).Into(node)
	} else {
		node, err = core.Nodes().Patch(ctx, old.Name, types.MergePatchType, patch, opts)
	}
	if err != nil {
		return nil, describe(err, "patch", "nodes", "", old.Name)
	}
	return node, nil
}

// SetPodCondition sets one condition of a pod, unless the pod was replaced.
func (c Client) SetPodCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error {
	var body struct {
		Metadata struct {
			UID types.UID `json:"uid,omitempty"`
		} `json:"metadata"`
		Status struct {
			Conditions []corev1.PodCondition `json:"conditions"`
		} `json:"status"`
	}
	body.Metadata.UID = pod.UID
	body.Status.Conditions = []corev1.PodCondition{condition}
	patch, err := json.Marshal(body)
	if err != nil {
		return err
	}
	opts := metav1.PatchOptions{FieldManager: FieldManager}
	if core := c.cs.CoreV1(); isReal(core.RESTClient()) {
		err = once(core.RESTClient().Patch(types.StrategicMergePatchType), "pods", pod.Namespace).Name(pod.Name).
			SubResource("status").VersionedParams(&opts, scheme.ParameterCodec).Body(patch).Do(ctx).Error()
	} else {
		_, err = core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, opts, "status")
	}
	return describe(err, "patch", "pods/status", pod.Namespace, pod.Name)
}
