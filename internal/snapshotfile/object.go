package snapshotfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

type object interface {
	runtime.Object
	metav1.Object
}

type kind struct {
	group      string
	namespaced bool
	empty      func() object
}

var kinds = map[string]kind{
	"Node":                           {"", false, func() object { return &corev1.Node{} }},
	"Namespace":                      {"", false, func() object { return &corev1.Namespace{} }},
	"Pod":                            {"", true, func() object { return &corev1.Pod{} }},
	"Service":                        {"", true, func() object { return &corev1.Service{} }},
	"PersistentVolumeClaim":          {"", true, func() object { return &corev1.PersistentVolumeClaim{} }},
	"PersistentVolume":               {"", false, func() object { return &corev1.PersistentVolume{} }},
	"DaemonSet":                      {appsv1.GroupName, true, func() object { return &appsv1.DaemonSet{} }},
	"ReplicaSet":                     {appsv1.GroupName, true, func() object { return &appsv1.ReplicaSet{} }},
	"StatefulSet":                    {appsv1.GroupName, true, func() object { return &appsv1.StatefulSet{} }},
	"PodDisruptionBudget":            {policyv1.GroupName, true, func() object { return &policyv1.PodDisruptionBudget{} }},
	"VolumeAttachment":               {storagev1.GroupName, false, func() object { return &storagev1.VolumeAttachment{} }},
	"ValidatingWebhookConfiguration": {admissionv1.GroupName, false, func() object { return &admissionv1.ValidatingWebhookConfiguration{} }},
	"MutatingWebhookConfiguration":   {admissionv1.GroupName, false, func() object { return &admissionv1.MutatingWebhookConfiguration{} }},
}

// lookUp refuses another version or spelling of a known kind: ignoring it would hide
// objects, and its fields may mean something else.
func lookUp(meta metav1.TypeMeta) (k kind, known bool, err error) {
	k, known = kinds[meta.Kind]
	if !known {
		for name, k := range kinds {
			if strings.EqualFold(name, strings.TrimSpace(meta.Kind)) && meta.GroupVersionKind().Group == k.group {
				return k, false, fmt.Errorf("kind %.80q must be spelt %s", meta.Kind, name)
			}
		}
		return k, false, nil
	}
	if meta.APIVersion == "" {
		return k, false, fmt.Errorf("a %s has no apiVersion", meta.Kind)
	}
	gvk := meta.GroupVersionKind()
	if gvk.Group != k.group {
		return k, false, nil
	}
	if gvk.Version != "v1" {
		return k, false, fmt.Errorf("a %s has apiVersion %.80q, and only version v1 is supported", meta.Kind, meta.APIVersion)
	}
	return k, true, nil
}

// item is one object on its way from text to an API type.
type item struct {
	text   []byte // nil once decoded or ignored
	isYAML bool   // text is a YAML sequence of one element, not yet JSON
	isList bool
	line   int
	object object
}

// decode leaves text in place for a nested list, and while the kind is unknown.
func (it *item) decode(implied metav1.TypeMeta) error {
	if it.isYAML {
		array, err := yamlToJSON(it.text, it.line)
		if err != nil {
			return err
		}
		it.text, it.isYAML = array[1:len(array)-1], false
	}
	if !it.isMapping() {
		return nil
	}
	meta, err := it.typeMeta()
	if err != nil {
		return err
	}
	if meta.Kind == "" || meta.Kind == implied.Kind {
		meta.Kind, meta.APIVersion = implied.Kind, cmp.Or(meta.APIVersion, implied.APIVersion)
	}
	if it.isList = strings.HasSuffix(meta.Kind, "List"); it.isList || meta.Kind == "" {
		return nil
	}
	k, known, err := lookUp(meta)
	if err != nil {
		return atLine(it.line, err)
	}
	if !known {
		err := it.checkSyntax()
		it.text = nil
		return err
	}

	if err := checkQuantities(it.text); err != nil {
		return it.explain(meta.Kind, err)
	}
	obj := k.empty()
	if err := utiljson.Unmarshal(it.text, obj); err != nil {
		return it.explain(fmt.Sprintf("%s %.253q", meta.Kind, obj.GetName()), err)
	}
	if obj.GetName() == "" {
		return atLine(it.line, fmt.Errorf("a %s has no metadata.name; the input may be truncated", meta.Kind))
	}
	if k.namespaced && obj.GetNamespace() == "" {
		obj.SetNamespace(metav1.NamespaceDefault)
	}
	obj.SetManagedFields(nil)
	obj.GetObjectKind().SetGroupVersionKind(meta.GroupVersionKind())
	it.object, it.text = obj, nil
	return nil
}

func (it *item) isMapping() bool { return bytes.HasPrefix(bytes.TrimSpace(it.text), []byte("{")) }

// leadingTypeMeta saves a pass over the objects that kubectl writes.
var leadingTypeMeta = regexp.MustCompile(`^\{\s*"apiVersion": ?"([\w./-]+)",\s*"kind": ?"(\w+)"`)

func (it *item) typeMeta() (meta metav1.TypeMeta, err error) {
	if m := leadingTypeMeta.FindSubmatch(it.text); m != nil {
		return metav1.TypeMeta{APIVersion: string(m[1]), Kind: string(m[2])}, nil
	}
	if err := utiljson.Unmarshal(it.text, &meta); err != nil {
		return meta, it.explain("object", err)
	}
	return meta, nil
}

func (it *item) untyped() error {
	if !it.isMapping() {
		return atLine(it.line, errNotObject)
	}
	return atLine(it.line, errors.New("an object has no kind, so the input is truncated or is not Kubernetes objects: "+saveHint))
}

func (it *item) checkSyntax() error {
	var syntax *json.SyntaxError
	if !json.Valid(it.text) && errors.As(json.Unmarshal(it.text, &struct{}{}), &syntax) {
		return atLine(it.lineOf(syntax.Offset), fmt.Errorf("invalid JSON: %w", syntax))
	}
	return nil
}

// explain turns a decoder's error into one with a line and a field.
func (it *item) explain(what string, err error) error {
	if err := it.checkSyntax(); err != nil {
		return err
	}
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) {
		expected := mismatch.Type.Kind().String()
		switch mismatch.Type.Kind() {
		case reflect.Struct, reflect.Map:
			expected = "object"
		case reflect.Slice:
			expected = "array"
		}
		err = fmt.Errorf("field %s: found %.40s, expected %s", mismatch.Field, mismatch.Value, expected)
	}
	return atLine(it.line, fmt.Errorf("%s: %w", what, err))
}

func (it *item) lineOf(offset int64) int {
	return it.line + bytes.Count(it.text[:min(int(offset), len(it.text))], []byte("\n"))
}
