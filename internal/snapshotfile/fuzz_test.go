package snapshotfile

import (
	"encoding/json"
	"slices"
	"testing"
)

var seeds = []string{
	"a: b\nc:\n- d: 1\n  e: \"f\"\n- 0x10\n-\n- - g\nh:\n  i: {}\n",
	"a: |+\n  b\n\n  # c\n\nd: >-\n  e\n  f\ng: h\n  i\n# j\nk: 'l'' m' # n\n",
	"a: &x [1, 2.5e3, ~]\nb: *x\n<<: {c: yes}\n",
	"- a:\n  - b\n  c: --d=e:f\n- \"g\\n\"\n",
}

func FuzzRead(f *testing.F) {
	for _, seed := range slices.Concat(seeds, []string{
		"apiVersion: v1\nitems:\n- metadata:\n    name: a\nkind: PodList\n",
		`{"apiVersion":"v1","items":[{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"}}],"kind":"List"}`,
		"\xff\xfe{\x00}\x00",
	}) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := read(text)
		if err != nil {
			return
		}
		// What was accepted can be saved and read again.
		again, err := read(`{"kind":"List","items":` + string(must(json.Marshal(got.Objects))) + `}`)
		if err != nil || len(again.Objects) != len(got.Objects) {
			t.Errorf("read %d objects, then %d: %v", len(got.Objects), len(again.Objects), err)
		}
	})
}
