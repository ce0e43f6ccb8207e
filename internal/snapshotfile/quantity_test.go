package snapshotfile

import (
	"strings"
	"testing"
)

func TestHugeExponentIsRefusedOnlyInAQuantity(t *testing.T) {
	read := func(label, cpu string) error {
		var c Contents
		return c.Read("dump", strings.NewReader(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p","labels":{"capacity":`+label+
			`}},"spec":{"containers":[{"resources":{"requests":{"cpu":`+cpu+`}}}]}}`))
	}
	for _, cpu := range []string{`"1e-999999999"`, `"1E+999999999"`, `1.5e-999999999`} {
		if err := read(`"x"`, cpu); err == nil || !strings.Contains(err.Error(), "field requests: the quantity 1") {
			t.Errorf("%s: %v", cpu, err)
		}
	}
	if err := read(`"12e345678"`, `"1e3"`); err != nil {
		t.Error(err)
	}
}
