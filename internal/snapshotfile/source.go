package snapshotfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
)

const (
	bufferSize = 64 << 10
	utf8BOM    = "\xef\xbb\xbf"
)

// source is UTF-8 text with a line count.
type source struct {
	*bufio.Reader
	line int
	// spent counts the bytes since an object last ended, so that endless blank
	// lines or comments meet the same limit as an endless object.
	spent int
}

func newSource(in io.Reader) *source {
	raw := bufio.NewReader(in)
	var text io.Reader = raw
	if b, err := raw.Peek(2); err != nil && !errors.Is(err, io.EOF) {
		text = failedReader{err}
	} else if len(b) == 2 {
		switch {
		case b[0] == 0xff && b[1] == 0xfe, b[0] != 0 && b[1] == 0:
			text = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(raw)
		case b[0] == 0xfe && b[1] == 0xff, b[0] == 0 && b[1] != 0:
			text = unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Reader(raw)
		}
	}
	return &source{Reader: bufio.NewReaderSize(&guard{in: text, left: maxInputBytes}, bufferSize), line: 1}
}

// textSource reads JSON that began on the given line of the input.
func textSource(text []byte, line int) *source {
	return &source{Reader: bufio.NewReaderSize(bytes.NewReader(text), min(len(text), bufferSize)), line: line}
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

// guard refuses binary and oversized input. Its first error is final, so one
// that a Peek swallows comes back.
type guard struct {
	in   io.Reader
	left int64
	err  error
}

func (g *guard) Read(p []byte) (n int, _ error) {
	if g.err != nil {
		return 0, g.err
	}
	n, g.err = g.in.Read(p)
	if g.left -= int64(n); g.left < 0 {
		n, g.err = 0, errInputSize
	} else if bytes.IndexByte(p[:n], 0) >= 0 {
		n, g.err = 0, errBinary
	}
	return n, g.err
}

func (s *source) spend(n int) error {
	if s.spent += n; s.spent > maxObjectBytes {
		return errObjectSize
	}
	return nil
}

func (s *source) skip(n int) error {
	_, _ = s.Discard(n) // callers have peeked at these bytes
	return s.spend(n)
}

// appendLine appends the next line, with CRLF turned into LF. The last line may lack an end.
func (s *source) appendLine(buf []byte) ([]byte, error) {
	start := len(buf)
	for {
		part, err := s.ReadSlice('\n')
		buf = append(buf, part...)
		switch {
		case s.spend(len(part)) != nil:
			return buf, errObjectSize
		case err == nil:
			s.line++
			if bytes.HasSuffix(buf[start:], []byte("\r\n")) {
				buf = append(buf[:len(buf)-2], '\n')
			}
			return buf, nil
		case errors.Is(err, io.EOF) && len(buf) > start:
			return buf, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return buf, err
		}
	}
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// peekPast returns the offset and value of the first byte from offset on that is not in set.
func (s *source) peekPast(offset int, set string) (int, byte, error) {
	for ; ; offset++ {
		b, err := s.Peek(offset + 1)
		if errors.Is(err, bufio.ErrBufferFull) {
			return offset, ' ', nil
		}
		if err != nil {
			return offset, 0, err
		}
		if bytes.IndexByte([]byte(set), b[offset]) < 0 {
			return offset, b[offset], nil
		}
	}
}

// atMarker reports whether a YAML document starts or ends here.
func (s *source) atMarker() bool {
	b, _ := s.Peek(4)
	return len(b) >= 3 && (string(b[:3]) == "---" || string(b[:3]) == "...") && (len(b) == 3 || isSpace(b[3]))
}

// skipToDocument passes blank lines, comments, directives, markers and byte
// order marks, but not the indentation of the first line with content.
func (s *source) skipToDocument() error {
	var line []byte
	for {
		n, c, err := s.peekPast(0, " \t\r")
		if err != nil {
			return err
		}
		switch start, _ := s.Peek(3); {
		case string(start) == utf8BOM, s.atMarker():
			err = s.skip(3)
		case c == ' ':
			err = s.skip(n)
		case c == '\n', c == '#', c == '%' && n == 0:
			line, err = s.appendLine(line[:0])
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// atJSON tells JSON from YAML, whose flow style seldom quotes its first key.
func (s *source) atJSON() bool {
	const space = " \t\r\n"
	n, c, _ := s.peekPast(0, space)
	if c == '[' {
		n, c, _ = s.peekPast(n+1, space)
		if c != '{' {
			return true
		}
	}
	if c != '{' {
		return false
	}
	_, c, err := s.peekPast(n+1, space)
	return c == '"' || c == '}' || err != nil
}
