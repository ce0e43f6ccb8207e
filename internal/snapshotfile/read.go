// Package snapshotfile reads the objects that `kubectl get -o yaml|json` saves.
//
// It streams: the items of a list are cut out and decoded a batch at a time, so
// memory follows the decoded objects and not the text. YAML is turned into JSON
// with the same line numbers, and one decoder serves both. docs/files.md lists
// the accepted forms and the limits.
package snapshotfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The limits on one input. A cluster at Kubernetes' limit of 150,000 pods fits.
const (
	maxInputBytes  = 4 << 30
	maxObjectBytes = 16 << 20
	maxObjects     = 1_000_000
	maxDepth       = 200
)

const saveHint = "save objects with `kubectl get -o yaml` or `-o json`"

var (
	errInputSize  = fmt.Errorf("the input is larger than the limit of %d GiB", maxInputBytes>>30)
	errObjectSize = fmt.Errorf("no object ends within the size limit of %d MiB", maxObjectBytes>>20)
	errCount      = fmt.Errorf("the input has more than the limit of %d objects and documents", maxObjects)
	errDepth      = fmt.Errorf("nesting is deeper than the limit of %d levels", maxDepth)
	errTruncated  = errors.New("the input is truncated")
	errEmpty      = errors.New("the input is empty: " + saveHint)
	errTable      = errors.New("this is kubectl's table output: " + saveHint)
	errNotObject  = errors.New("this is not a Kubernetes object (is it table output or a message?): " + saveHint)
	errBinary     = errors.New("this is binary or compressed data, not YAML or JSON")
)

// Contents is what some inputs held. The zero value is ready for Read.
type Contents struct {
	// Objects are pointers to API types, without managedFields, in order of first
	// appearance. A later copy of an object replaces the earlier one.
	Objects []runtime.Object
	// Kinds were read: each had an object, or a typed list that may be empty.
	Kinds sets.Set[string]

	index map[objectKey]int
}

type objectKey struct{ kind, namespace, name string }

// Read adds the objects of one input; name is for errors. After an error, c
// may hold a part of the input and must not be used.
func (c *Contents) Read(name string, in io.Reader) error {
	if c.index == nil {
		c.index, c.Kinds = map[objectKey]int{}, sets.New[string]()
	}
	if file, ok := in.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > maxInputBytes {
			return fmt.Errorf("%s: %w", name, errInputSize)
		}
	}
	r := reader{out: c}
	if err := r.documents(newSource(in)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// reader is the state of one input.
type reader struct {
	out   *Contents
	count int            // towards maxObjects
	last  runtime.Object // the latest one added
}

func (r *reader) countOne() error {
	if r.count++; r.count > maxObjects {
		return errCount
	}
	return nil
}

// documents tells JSON from YAML afresh for each document.
func (r *reader) documents(s *source) error {
	for {
		err := s.skipToDocument()
		switch {
		case errors.Is(err, io.EOF) && r.count == 0:
			return errEmpty
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case s.atJSON():
			err = r.jsonDocument(s)
		default:
			err = r.yamlDocument(s)
		}
		if err != nil {
			return atLine(s.line, err)
		}
	}
}

type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }
func (e *lineError) Unwrap() error { return e.err }

// atLine gives an error a place, unless it has one.
func atLine(line int, err error) error {
	var placed *lineError
	if err == nil || errors.As(err, &placed) {
		return err
	}
	return &lineError{line, err}
}
