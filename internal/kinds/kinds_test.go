package kinds_test

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/drainkit/drainkit/internal/kinds"
)

func TestRowsAgreeWithTheScheme(t *testing.T) {
	mapper := testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)
	for k := range kinds.All() {
		obj := k.New()
		obj.SetName("a")
		if gvks, _, err := scheme.Scheme.ObjectKinds(obj); err != nil || gvks[0] != k.GroupVersionKind() {
			t.Errorf("%s is %v, %v", k.GroupVersionKind(), gvks, err)
		}
		mapping, err := mapper.RESTMapping(k.GroupVersionKind().GroupKind(), k.Resource.Version)
		if err != nil || mapping.Resource != k.Resource {
			t.Fatalf("%v maps to %v, %v", k.Resource, mapping, err)
		}
		// The mapper takes a kind that it does not know for a namespaced one.
		if k.Namespaced && mapping.Scope != meta.RESTScopeNamespace {
			t.Errorf("%s has no namespace", k.Name)
		}
		if name, m := kinds.Of(obj); name != k.Name || m.Name != "a" || kinds.Named(name) != k {
			t.Errorf("a %s is taken for %q, %v", k.Name, name, m)
		}
		if name, m := kinds.Of(reflect.Zero(reflect.TypeOf(obj)).Interface().(runtime.Object)); name != "" || m != nil {
			t.Errorf("a nil %s is taken for %q", k.Name, name)
		}
	}
}

func TestOtherTypesAreUnknown(t *testing.T) {
	for _, obj := range []runtime.Object{nil, &corev1.ConfigMap{}, &corev1.PodList{}} {
		if name, m := kinds.Of(obj); name != "" || m != nil {
			t.Errorf("%T is taken for %q", obj, name)
		}
	}
	if k := kinds.Named("ConfigMap"); k != nil {
		t.Errorf("found %v", k)
	}
}
