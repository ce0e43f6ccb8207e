package lifecycle_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/drainkit/drainkit/lifecycle"
)

func checkFormat[T any](t *testing.T, file string, value T, malformed ...string) {
	golden, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := json.Marshal(value); err != nil || !bytes.Equal(got, bytes.TrimSpace(golden)) {
		t.Errorf("encoded as %s, %v", got, err)
	}
	var read T
	if err := json.Unmarshal(golden, &read); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(`{"version":2,"phases":7,"deletions":7}`), &read); !errors.Is(err, lifecycle.ErrVersion) {
		t.Errorf("a later version: %v", err)
	}
	for _, text := range append(malformed, `{}`, `[]`) {
		if json.Unmarshal([]byte(text), &read) == nil {
			t.Errorf("%s was accepted", text)
		}
	}
	if !reflect.DeepEqual(read, value) {
		t.Errorf("decoded as %+v", read)
	}
}

func TestDeletionStateFormat(t *testing.T) {
	facts := lifecycle.DeletionFacts{Machine: machineOf("a"), Node: newNode("a"), NodeRead: true, Instance: gone}
	checkFormat(t, "testdata/deletion-v1.json", lifecycle.DeletionPolicy{}.Plan(facts, lifecycle.DeletionState{}, noon).State,
		`{"version":1,"phases":[{"phase":"DeleteInstance","started":"2030-01-01T12:00:00Z"}]}`,
		`{"version":1,"phases":[{"phase":"PreDrainHooks"}]}`)
}

func TestHistoryFormat(t *testing.T) {
	d := settle(dead{}, newNode("a", down), nil, answers{"a": gone}, lifecycle.History{}, noon)
	checkFormat(t, "testdata/history-v1.json", *d.History, `{"version":1,"deletions":7}`)
}
