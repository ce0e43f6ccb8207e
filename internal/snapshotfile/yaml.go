package snapshotfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	corev1 "k8s.io/api/core/v1"
)

// wholeYAMLBytes is the size up to which a document is converted in one piece,
// so that an alias can refer to another item. A larger one is split into items.
const wholeYAMLBytes = 4 << 20

var (
	tableHeader = regexp.MustCompile(`^(NAMESPACE|NAME)([ \t]+[A-Z]|\s*$)`)
	itemsLine   = regexp.MustCompile(`(?m)^items:[ \t]*(#.*)?$`)
	kindLine    = regexp.MustCompile(`(?m)^["']?kind["']?[ \t]*:`)
)

func (r *reader) yamlDocument(s *source) error {
	first := s.line
	text, err := s.appendLine(nil)
	if tableHeader.Match(text) {
		return atLine(first, errTable)
	}
	for err == nil && !s.atMarker() {
		if len(text) > wholeYAMLBytes {
			return r.longYAMLDocument(s, text, first)
		}
		text, err = s.appendLine(text)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	s.spent = 0

	converted, err := yamlToJSON(text, first)
	if err == nil && string(converted) != "null" {
		inner := textSource(converted, first)
		if err = r.jsonDocument(inner); err != nil {
			err = atLine(inner.line, err)
		}
	}
	endsMidLine := !bytes.HasSuffix(text, []byte("\n"))
	switch {
	case err != nil && itemsLine.Match(text) && !kindLine.Match(text):
		return errCutList
	case err != nil && endsMidLine && kindLine.Match(text):
		return fmt.Errorf("%w (the input ends in mid-line, so it may be truncated)", err)
	case err == nil && endsMidLine && !itemsLine.Match(text) && r.lastLacksStatus():
		return fmt.Errorf("%w: it ends in mid-line, before the status of its last object", errTruncated)
	}
	return err
}

// lastLacksStatus reports a pod or node that came from a server, yet lacks what a server always gives it.
func (r *reader) lastLacksStatus() bool {
	switch obj := r.last.(type) {
	case *corev1.Pod:
		return !obj.CreationTimestamp.IsZero() && obj.Status.Phase == ""
	case *corev1.Node:
		return !obj.CreationTimestamp.IsZero() && len(obj.Status.Conditions) == 0
	}
	return false
}

// longYAMLDocument goes on from the text read so far, and cuts out the items by their indentation.
func (r *reader) longYAMLDocument(s *source, text []byte, first int) error {
	split := splitter{document: &document{reader: r, line: first}, source: s, lineNumber: first}
	for line := range bytes.Lines(text) {
		if err := split.take(line); err != nil {
			return err
		}
	}
	for !s.atMarker() {
		var err error
		if text, err = s.appendLine(text[:0]); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := split.take(text); err != nil {
			return err
		}
	}
	if split.hasItems && !kindLine.Match(split.head) {
		return errCutList
	}
	if err := split.endItem(); err != nil {
		return err
	}
	head, err := yamlToJSON(split.head, first)
	if err != nil {
		return err
	}
	if !split.hasItems {
		return r.jsonDocument(textSource(head, first))
	}
	return split.finish(head)
}

type splitter struct {
	*document
	source     *source
	lineNumber int
	head       []byte // the lines outside the items
	inItems    bool
	itemIndent int
	item       []byte
	itemLine   int
}

func (p *splitter) take(line []byte) error {
	p.lineNumber++
	text := bytes.TrimLeft(line, " ")
	indent := len(line) - len(text)
	blank := len(text) == 0 || isSpace(text[0]) || text[0] == '#'
	switch {
	case !p.inItems:
	case isEntry(text) && (len(p.item) == 0 || indent == p.itemIndent):
		if err := p.endItem(); err != nil {
			return err
		}
		p.item, p.itemIndent, p.itemLine = append(p.item, line...), indent, p.lineNumber-1
		return nil
	case len(p.item) == 0 && blank:
		return nil
	case len(p.item) > 0 && (blank || indent > 0):
		p.item = append(p.item, line...)
		return nil
	default:
		p.inItems = false
		if err := p.endItem(); err != nil {
			return err
		}
	}
	if p.head = append(p.head, line...); len(p.head) > maxObjectBytes {
		return errObjectSize
	}
	p.inItems = indent == 0 && itemsLine.Match(line)
	return nil
}

func (p *splitter) endItem() error {
	p.source.spent = 0
	if len(p.item) == 0 {
		return nil
	}
	it := item{text: bytes.Clone(p.item), isYAML: true, line: p.itemLine}
	p.item, p.hasItems = p.item[:0], true
	return p.add(it)
}

// isEntry reports whether text starts an element of a block sequence.
func isEntry(text []byte) bool {
	return len(text) > 0 && text[0] == '-' && (len(text) == 1 || isSpace(text[1]))
}
