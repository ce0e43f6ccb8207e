package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/drainkit/drainkit/internal/kube"
	"github.com/drainkit/drainkit/internal/snapshotfile"
)

// fileFlag is the repeatable -f.
type fileFlag struct{ paths []string }

func addFileFlag(flags *pflag.FlagSet) *fileFlag {
	f := &fileFlag{}
	flags.StringArrayVarP(&f.paths, "filename", "f", nil,
		"Read objects saved by kubectl get -o yaml|json from `FILE` (- for stdin), not from a cluster; repeatable")
	return f
}

func (f *fileFlag) given() bool { return len(f.paths) > 0 }

// read merges the files.
func (f *fileFlag) read(ctx context.Context, stdin io.Reader) (*snapshotfile.Contents, error) {
	if i := slices.Index(f.paths, "-"); i >= 0 && slices.Contains(f.paths[i+1:], "-") {
		return nil, usagef("-f - is given twice, and stdin can be read only once")
	}
	contents := &snapshotfile.Contents{}
	for _, path := range f.paths {
		if err := cmp.Or(readFile(contents, path, stdin), ctx.Err()); err != nil {
			return nil, err
		}
	}
	return contents, nil
}

func readFile(into *snapshotfile.Contents, path string, stdin io.Reader) error {
	if path == "-" {
		return into.Read("stdin", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory: give each file with its own -f", path)
	}
	return into.Read(path, file)
}

// findNode looks among objects read from files, and says what they hold instead.
func findNode(objects []runtime.Object, name string) (*corev1.Node, error) {
	var names []string
	for _, node := range kube.OfType[*corev1.Node](objects) {
		if node.Name == name {
			return node, nil
		}
		names = append(names, node.Name)
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("node %q not found: the input has no Node objects; include nodes in the kubectl get", name)
	}
	slices.Sort(names)
	if shown := 5; len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	return nil, fmt.Errorf("node %q not found in the input, which has %s", name, strings.Join(names, ", "))
}

// nowFlag is --now.
type nowFlag struct{ at *time.Time }

func addNowFlag(flags *pflag.FlagSet) *nowFlag {
	f := &nowFlag{}
	flags.Var(f, "now", "Decide as of this time (default: the present)")
	return f
}

// time is the given time or the present, in UTC.
func (f *nowFlag) time() time.Time {
	if f.at == nil {
		return time.Now().UTC()
	}
	return f.at.UTC()
}

func (f *nowFlag) Type() string { return "RFC3339" }

func (f *nowFlag) String() string {
	if f.at == nil {
		return ""
	}
	return f.at.Format(time.RFC3339Nano)
}

func (f *nowFlag) Set(value string) error {
	at, err := time.Parse(time.RFC3339, value)
	if err != nil {
		return errors.New("expected an RFC 3339 time, such as 2030-01-02T15:04:05Z")
	}
	f.at = &at
	return nil
}

type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatDOT  format = "dot"
)

// outputFlag is -o.
type outputFlag struct {
	format  format
	allowed []string
}

// addOutputFlag allows text, which is the default, and the other formats.
func addOutputFlag(flags *pflag.FlagSet, others ...format) *outputFlag {
	f := &outputFlag{format: formatText, allowed: []string{string(formatText)}}
	for _, other := range others {
		if other != formatText {
			f.allowed = append(f.allowed, string(other))
		}
	}
	flags.VarP(f, "output", "o", "Output format")
	return f
}

func (f *outputFlag) Type() string   { return strings.Join(f.allowed, "|") }
func (f *outputFlag) String() string { return string(f.format) }

func (f *outputFlag) Set(value string) error {
	if !slices.Contains(f.allowed, value) {
		return fmt.Errorf("expected one of %s", strings.Join(f.allowed, ", "))
	}
	f.format = format(value)
	return nil
}
