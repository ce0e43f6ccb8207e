package snapshotfile

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func podWith(spec string) string {
	return `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p","labels":{"capacity":"12e345678"}},"spec":{` + spec + "}}\n"
}

// Each of these values would hold the API's parser for minutes or more.
func TestNoCostlyQuantityIsParsed(t *testing.T) {
	for _, value := range []string{`"1e-999999999"`, `"1E+999999999"`, "\"1e-999999999\u00a0\"", `"\u0031e-999999999"`,
		`"` + strings.Repeat("7", 3e6) + `"`} {
		for _, spec := range []string{
			`"containers":[{"resources":{"requests":{"cpu":%s}}}]`,
			`"overhead":{"metadata":%s}`,
			`"volumes":[{"emptyDir":{"sizeLimit":%s}}]`,
			`"volumes":[{"ephemeral":{"volumeClaimTemplate":{"spec":{"resources":{"limits":{"storage":%s}}}}}}]`,
		} {
			asJSON := podWith(fmt.Sprintf(spec, value))
			for _, text := range []string{asJSON, strings.Replace(asJSON, `"apiVersion":`, "apiVersion: ", 1)} {
				if _, err := read(text); err == nil || !strings.Contains(err.Error(), `Pod "p": field spec.`) || !strings.Contains(err.Error(), "out of range") {
					t.Errorf("%.200s: %v", text, err)
				}
			}
		}
	}
	if _, err := read(podWith(`"overhead":{"cpu":"1","cpu":"1e-999999999"}`)); err == nil {
		t.Error("the later value of a repeated key was not checked")
	}
	got, err := read(podWith(`"overhead":{"cpu":"1e-999999999","cpu":"1e3","memory":2.5}`))
	if err != nil {
		t.Fatal(err)
	}
	if overhead := got.Objects[0].(*corev1.Pod).Spec.Overhead; overhead.Cpu().Value() != 1000 || overhead.Memory().MilliValue() != 2500 {
		t.Errorf("got %v", overhead)
	}
}

func TestEmptyElementsCannotExhaustMemory(t *testing.T) {
	for _, element := range []string{"{}", "null"} {
		_, err := read(podWith(`"containers":[` + strings.Repeat(element+",", 1e6) + `{}]`))
		if !errors.Is(err, errMemory) || !strings.Contains(err.Error(), `Pod "p"`) {
			t.Errorf("a million of %s: %v", element, err)
		}
	}
	// The limit is on the input, so many smaller objects meet it too.
	if _, err := read(strings.Repeat(podWith(`"containers":[`+strings.Repeat("{},", 1e4)+`{}]`), 200)); !errors.Is(err, errMemory) {
		t.Errorf("200 smaller pods: %v", err)
	}
}
