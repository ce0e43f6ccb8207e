package snapshotfile

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestKubectlYAMLTakesTheFastPath(t *testing.T) {
	if _, ok := blockToJSON([]byte(yamlList(2))); !ok {
		t.Error("blockToJSON gave up")
	}
}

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

func FuzzBlockAgreesWithTheFullParser(f *testing.F) {
	for _, seed := range append(seeds, podYAML) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) { checkBlock(t, text) })
}

// checkBlock reports whether the fast path took the text.
func checkBlock(t *testing.T, text []byte) bool {
	fast, ok := blockToJSON(text)
	if !ok {
		return false
	}
	full, err := treeToJSON(text, 1)
	// The two count lines differently after an unusual line break.
	flat := func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("\n"), nil) }
	if err != nil || !bytes.Equal(flat(fast), flat(full)) {
		t.Fatalf("%q: fast %q, full %q, %v", text, fast, full, err)
	}
	return true
}

// Mutated bytes seldom make well-formed blocks, so these are built from pieces of YAML.
func TestBlockAgreesWithTheFullParser(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	taken := 0
	for range 30_000 {
		var text []byte
		for range 1 + random.IntN(5) {
			text = append(text, pick("", "", "", " ", "  ", "  ", "    ")+
				pick("a: ", "b: ", "c:", "d:", "- ", "- e: ", "- f:", "-", "", "# ", "-g: ")+
				pick("", "", "", "x", "1", "no", "x y", "x:y", "x #y", "{}", "[]", "[x,", "y]", "|", "|+", ">-", "|2",
					`"x"`, `"x`, `y"`, "'x'", "&p x", "*p", "-x", "- x", "x ", "\tx", "é", "? x", "!!str 1")+"\n"...)
		}
		if checkBlock(t, text) {
			taken++
		}
	}
	if taken < 1000 {
		t.Errorf("only %d texts took the fast path", taken)
	}
}
