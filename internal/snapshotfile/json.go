package snapshotfile

import (
	"errors"
	"fmt"
	"io"
)

// jsonDocument reads one object, list or bare array, holding one item at a time.
func (r *reader) jsonDocument(s *source) error {
	c, err := s.next()
	if err != nil {
		return err
	}
	d := &document{reader: r, line: s.line}
	if c == '[' {
		if err := d.jsonItems(s); err != nil {
			return err
		}
		return d.finish([]byte(`{"apiVersion":"v1","kind":"List"}`))
	}
	if c != '{' {
		return errNotObject
	}

	head, headLine := []byte{'{'}, s.line
	catchUp := func() { // keeps the line numbers, until items have been cut out
		for ; headLine < s.line && !d.hasItems; headLine++ {
			head = append(head, '\n')
		}
	}
	appendValue := func() (err error) {
		catchUp()
		head, err = s.appendValue(head)
		headLine = s.line
		return err
	}
	err = s.each('}', func() error {
		if len(head) > 1 {
			head = append(head, ',')
		}
		catchUp()
		start := len(head)
		if err := appendValue(); err != nil {
			return err
		}
		isItems := string(head[start:]) == `"items"`
		if _, err := s.expect(':', ':'); err != nil {
			return err
		}
		head = append(head, ':')
		if c, err := s.next(); err != nil {
			return err
		} else if isItems && c == '[' {
			head = append(head, "[]"...)
			return d.jsonItems(s)
		}
		if len(head) > maxObjectBytes {
			return errObjectSize
		}
		return appendValue()
	})
	if err != nil {
		return err
	}
	s.spent = 0
	return d.finish(append(head, '}'))
}

func (d *document) jsonItems(s *source) error {
	d.hasItems = true
	size := 0
	return s.each(']', func() error {
		line := s.line
		text, err := s.appendValue(make([]byte, 0, size))
		if err != nil {
			return err
		}
		s.spent, size = 0, len(text)+len(text)/8
		return d.add(item{text: text, line: line})
	})
}

// each passes the opening bracket, and calls element at the start of each element.
func (s *source) each(closing byte, element func() error) error {
	if err := s.skip(1); err != nil {
		return err
	}
	if c, err := s.next(); err != nil {
		return err
	} else if c == closing {
		return s.skip(1)
	}
	for {
		if _, err := s.next(); err != nil {
			return err
		}
		if err := element(); err != nil {
			return err
		}
		if c, err := s.expect(',', closing); err != nil || c == closing {
			return err
		}
	}
}

func (s *source) expect(want, alternative byte) (byte, error) {
	c, err := s.next()
	if err != nil {
		return 0, err
	}
	if c != want && c != alternative {
		return 0, fmt.Errorf("invalid JSON: found %q, expected %q", c, want)
	}
	return c, s.skip(1)
}

// window returns some unread bytes, inside a JSON value.
func (s *source) window() ([]byte, error) {
	if _, err := s.Peek(1); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: it ends inside a JSON value", errTruncated)
	} else if err != nil {
		return nil, err
	}
	return s.Peek(s.Buffered())
}

// next passes white space and peeks at the byte after it.
func (s *source) next() (byte, error) {
	for {
		window, err := s.window()
		if err != nil {
			return 0, err
		}
		for i, c := range window {
			if !isSpace(c) {
				return c, s.skip(i)
			}
			if c == '\n' {
				s.line++
			}
		}
		if err := s.skip(len(window)); err != nil {
			return 0, err
		}
	}
}

// appendValue copies one value without its indentation, which is most of what
// kubectl writes. It only finds the end; the decoder checks the syntax.
func (s *source) appendValue(buf []byte) ([]byte, error) {
	start, depth := len(buf), 0
	var quoted, escaped, indenting bool
	for {
		window, err := s.window()
		if err != nil {
			return nil, err
		}
		for i, c := range window {
			if indenting && c == ' ' {
				continue
			}
			indenting = false
			ended := false
			switch {
			case quoted && c == '\n':
				return nil, errors.New("invalid JSON: the line ends inside a string; it may be truncated or wrapped")
			case escaped:
				escaped = false
			case quoted:
				escaped, quoted = c == '\\', c != '"'
				ended = !quoted
			case c == '"':
				quoted = true
			case c == '{' || c == '[':
				if depth++; depth > maxDepth {
					return nil, errDepth
				}
			case depth == 0 && (c == ',' || c == '}' || c == ']' || isSpace(c)):
				if len(buf) == start {
					return nil, fmt.Errorf("invalid JSON: found %q, expected a value", c)
				}
				return buf, s.skip(i)
			case c == '}' || c == ']':
				depth--
				ended = true
			case c == '\n':
				s.line++
				indenting = true
			}
			buf = append(buf, c)
			if ended && depth == 0 {
				return buf, s.skip(i + 1)
			}
		}
		if err := s.skip(len(window)); err != nil {
			return nil, err
		}
	}
}
