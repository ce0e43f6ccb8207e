package main

import (
	"context"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/drainkit/drainkit/internal/snapshotfile"
)

// cliResult is what one command line did.
type cliResult struct {
	t              *testing.T
	code           int
	stdout, stderr string
}

func runCLI(ctx context.Context, t *testing.T, a app, line string) cliResult {
	var stdout, stderr strings.Builder
	a.stdout, a.stderr = &stdout, &stderr
	code := a.report(ctx, a.dispatch(ctx, commands, strings.Fields(line)))
	return cliResult{t, code, stdout.String(), stderr.String()}
}

// runOnInput gives the line input as its only file.
func runOnInput(t *testing.T, input, line string) cliResult {
	return runCLI(t.Context(), t, app{stdin: strings.NewReader(input)}, line+" -f -")
}

// want checks the exit code, and that the output has each text.
func (r cliResult) want(code int, texts ...string) cliResult {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("exit %d, want %d:\n%s%s", r.code, code, r.stdout, r.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Errorf("%q is not in:\n%s%s", text, r.stdout, r.stderr)
		}
	}
	return r
}

func (r cliResult) without(texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			r.t.Errorf("%q is in:\n%s%s", text, r.stdout, r.stderr)
		}
	}
}

func testdataText(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// fakeCluster is a fake clientset in which an eviction removes its pod, unless refuse objects.
type fakeCluster struct {
	*fake.Clientset
	t      *testing.T
	refuse func(*policyv1.Eviction) error
}

var fakePods = corev1.SchemeGroupVersion.WithResource("pods")

func newFakeCluster(t *testing.T, input string) *fakeCluster {
	t.Helper()
	var contents snapshotfile.Contents
	if err := contents.Read("input", strings.NewReader(input)); err != nil {
		t.Fatal(err)
	}
	c := &fakeCluster{Clientset: fake.NewClientset(contents.Objects...), t: t, refuse: func(*policyv1.Eviction) error { return nil }}
	c.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		e := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
		if err := c.refuse(e); err != nil || len(e.DeleteOptions.DryRun) > 0 {
			return true, nil, err
		}
		return true, nil, c.Tracker().Delete(fakePods, e.Namespace, e.Name)
	})
	return c
}

func (c *fakeCluster) run(line string) cliResult { return c.runUntil(c.t.Context(), line) }

func (c *fakeCluster) runUntil(ctx context.Context, line string) cliResult {
	return runCLI(ctx, c.t, app{connection: connection{clientset: c.Clientset}}, line)
}

func (c *fakeCluster) node(name string) *corev1.Node {
	c.t.Helper()
	node, err := c.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		c.t.Fatal(err)
	}
	return node
}

// writes lists the calls that change something, such as "create pods".
func (c *fakeCluster) writes() (calls []string) {
	for _, action := range c.Actions() {
		if verb := action.GetVerb(); verb != "get" && verb != "list" && verb != "watch" {
			calls = append(calls, verb+" "+action.GetResource().Resource)
		}
	}
	return calls
}

// nodeYAML and podYAML are documents to which the arguments add fields.
func nodeYAML(name, metadata, spec string) string {
	return "---\n{apiVersion: v1, kind: Node, metadata: {name: " + name + ", uid: " + name + ", " + metadata + "}, spec: {" + spec + "}}\n"
}

func podYAML(name, node, metadata, spec, phase string) string {
	return "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: " + name + ", uid: " + name + ", " + metadata +
		"}, spec: {nodeName: " + node + ", " + spec + "}, status: {phase: " + phase + "}}\n"
}

func ownedBy(kind string) string {
	return "ownerReferences: [{apiVersion: apps/v1, kind: " + kind + ", name: owner, uid: owner, controller: true}]"
}
