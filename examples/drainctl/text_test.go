package main

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestClusterTextIsPrintedAsText(t *testing.T) {
	const text = "é \"a\\\"\x1b[2J\n\t\u009b\u202e\U000e0001"
	if got, want := escape(text+"\xff"), `é "a\"\x1b[2J\n\t\u009b\u202e\U000e0001\xff`; got != want {
		t.Errorf("escape: got %s, want %s", got, want)
	}
	if got, want := dotQuote(`a" -> "b\`, "&lt;\n"), `"a\" -> \"b\\\n&amp;lt;\\n"`; got != want {
		t.Errorf("dotQuote: got %s, want %s", got, want)
	}

	var out strings.Builder
	if err := writeJSON(&out, text); err != nil {
		t.Fatal(err)
	}
	var back string
	line := strings.TrimSuffix(out.String(), "\n")
	if err := json.Unmarshal([]byte(line), &back); err != nil || back != text || escape(line) != line {
		t.Errorf("writeJSON: wrote %q, read back %q, %v", line, back, err)
	}
}
