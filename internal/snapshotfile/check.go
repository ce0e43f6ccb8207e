package snapshotfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"
)

// costly matches what holds the API's parser for hours: 1e-999999999, or millions of digits.
var costly = regexp.MustCompile(`[eE][+-]?[0-9]{4}|[0-9]{100}`)

// check walks a tree beside the type that it is to become, and returns about how
// much memory that will take. The converter would not name a bad field, and would
// let an integer overflow. An error starts with the path to the value.
func check(tree any, t reflect.Type) (size int64, err error) {
	if tree == nil || t == nil { // null, or an unknown field
		return 0, nil
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
		size = int64(t.Size())
	}
	if t == reflect.TypeFor[resource.Quantity]() {
		if text := fmt.Sprint(tree); costly.MatchString(text) {
			err = fmt.Errorf(": the quantity %.40q is out of range", text)
		} else if _, bad := resource.ParseQuantity(strings.TrimSpace(text)); bad != nil {
			err = fmt.Errorf(": %.40q is not a quantity", text)
		}
		return size, err
	}
	var fields map[string]reflect.Type
	if t.Kind() == reflect.Struct {
		if fields = fieldsOf(t); fields == nil {
			return size, nil
		}
	}
	found, fits := "number", false
	switch v := tree.(type) {
	case map[string]any:
		found, fits = "object", fields != nil || t.Kind() == reflect.Map
		var firstBad string // by name, so that the message does not vary
		for key, child := range v {
			field := fields[key]
			if t.Kind() == reflect.Map {
				field = t.Elem()
			}
			n, bad := check(child, field)
			if size += n; bad != nil && (err == nil || key < firstBad) {
				firstBad, err = key, fmt.Errorf(".%.80s%w", key, bad)
			}
		}
	case []any:
		found, fits = "array", t.Kind() == reflect.Slice
		for i := 0; fits && i < len(v); i++ {
			n, err := check(v[i], t.Elem())
			if size += n + int64(t.Elem().Size()); err != nil {
				return 0, fmt.Errorf("[%d]%w", i, err)
			}
		}
	case string:
		found, fits = "string", t.Kind() == reflect.String || t == reflect.TypeFor[[]byte]()
	case bool:
		found, fits = "bool", t.Kind() == reflect.Bool
	case int64, float64: // the converter refuses a fraction
		fits = reflect.Zero(t).CanInt() && !t.OverflowInt(reflect.ValueOf(v).Convert(reflect.TypeFor[int64]()).Int())
	}
	if !fits {
		expected := strings.NewReplacer("struct", "object", "map", "object", "slice", "array").Replace(t.Kind().String())
		return 0, fmt.Errorf(": found %s, expected %s", found, expected)
	}
	return size, err
}

var knownFields sync.Map

// fieldsOf returns a struct's fields by JSON name, or nil if it decodes itself, as a time does.
func fieldsOf(t reflect.Type) (fields map[string]reflect.Type) {
	if known, ok := knownFields.Load(t); ok {
		return known.(map[string]reflect.Type)
	}
	if !reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		fields = map[string]reflect.Type{}
		for i := range t.NumField() {
			if name, _, _ := strings.Cut(t.Field(i).Tag.Get("json"), ","); name != "" {
				fields[name] = t.Field(i).Type
			} else {
				maps.Copy(fields, fieldsOf(t.Field(i).Type))
			}
		}
	}
	knownFields.Store(t, fields)
	return fields
}
