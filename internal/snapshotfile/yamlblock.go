package snapshotfile

import (
	"bytes"
	"slices"

	"go.yaml.in/yaml/v3"
)

// blockToJSON converts the block style that kubectl writes without building a
// tree, which is where the time for a large dump would go. It hands any value
// that is not a simple one-liner to the full parser, and gives up (false) on any
// other surprise. Whatever it accepts, treeToJSON converts to the same JSON.
func blockToJSON(text []byte) ([]byte, bool) {
	b := block{writer: newWriter(text), src: text, number: -1}
	b.advance()
	ok := b.collection(0) && b.indent < 0
	return b.out, ok
}

type block struct {
	writer
	src  []byte
	keys [][]byte // of the open mappings

	// The current line, which is neither blank nor a comment.
	start, next int // offsets of it and of the line after
	number      int
	indent      int // -1 at the end
	text        []byte
}

func (b *block) advance() {
	for b.start = b.next; b.start < len(b.src); b.start = b.next {
		line := b.src[b.start:]
		if end := bytes.IndexByte(line, '\n'); end >= 0 {
			line, b.next = line[:end], b.start+end+1
		} else {
			b.next = len(b.src)
		}
		b.number++
		b.text = bytes.TrimLeft(line, " ")
		b.indent = len(line) - len(b.text)
		if len(b.text) > 0 && (b.text[0] != '#' || !printable(b.text)) {
			return
		}
	}
	b.indent, b.text = -1, nil
}

func (b *block) collection(depth int) bool {
	switch {
	case depth >= maxDepth || b.indent < 0:
		return false
	case isEntry(b.text):
		return b.sequence(depth + 1)
	}
	return b.mapping(depth + 1)
}

func (b *block) sequence(depth int) bool {
	indent := b.indent
	b.out = append(b.out, '[')
	for b.indent == indent && isEntry(b.text) {
		b.element(b.number)
		rest, spaced := bytes.CutPrefix(b.text, []byte("- "))
		if _, _, isMapping := cutKey(rest); spaced && isMapping {
			b.indent, b.text = indent+2, rest
			if !b.collection(depth) {
				return false
			}
		} else if !b.value(rest, yaml.SequenceNode, depth) {
			return false
		}
	}
	b.out = append(b.out, ']')
	return b.indent <= indent
}

func (b *block) mapping(depth int) bool {
	indent, firstKey := b.indent, len(b.keys)
	var greatest []byte
	b.out = append(b.out, '{')
	for b.indent == indent {
		key, rest, ok := cutKey(b.text)
		if !ok {
			return false
		}
		// Sorted keys cannot repeat. Others are searched, while that is cheap.
		if earlier := b.keys[firstKey:]; bytes.Compare(key, greatest) > 0 {
			greatest = key
		} else if len(earlier) > 256 || slices.ContainsFunc(earlier, func(k []byte) bool { return bytes.Equal(k, key) }) {
			return false
		}
		b.keys = append(b.keys, key)
		b.element(b.number)
		b.out = append(appendString(b.out, key), ':')
		if len(rest) > 0 {
			ok = b.value(rest, yaml.MappingNode, depth)
		} else if b.advance(); b.indent > indent || b.indent == indent && isEntry(b.text) {
			ok = b.collection(depth)
		} else {
			b.out = append(b.out, "null"...)
		}
		if !ok {
			return false
		}
	}
	b.keys, b.out = b.keys[:firstKey], append(b.out, '}')
	return b.indent < indent
}

// value writes what follows the current line's key or dash, with any deeper lines.
func (b *block) value(text []byte, parent yaml.Kind, depth int) bool {
	indent, start, number := b.indent, b.start+b.indent, b.number
	b.advance()
	if b.indent <= indent {
		switch last := len(text) - 1; {
		case string(text) == "{}", string(text) == "[]":
			b.out = append(b.out, text...)
			return depth < maxDepth
		case isPlain(text):
			b.out = appendPlain(b.out, text)
			return true
		case last > 0 && text[0] == '"' && text[last] == '"' && printable(text) && !bytes.ContainsAny(text[1:last], `"\`):
			b.out = append(b.out, text...)
			return true
		}
	}
	for b.indent > indent {
		b.advance()
	}
	entry, err := parseYAML(append(bytes.Repeat([]byte(" "), indent), b.src[start:b.start]...))
	nodes := 1
	if parent == yaml.MappingNode {
		nodes = 2
	}
	return err == nil && entry.Kind == parent && len(entry.Content) == nodes && b.tree(entry.Content[nodes-1], number, depth) == nil
}

// cutKey splits "key: rest" or "key:", if the key is plain.
func cutKey(text []byte) (key, rest []byte, ok bool) {
	const maxKey = 1000 // YAML allows 1024 characters
	if key, rest, ok = bytes.Cut(text, []byte(": ")); !ok {
		key, ok = bytes.CutSuffix(text, []byte(":"))
	}
	return key, rest, ok && len(key) < maxKey && isPlain(key) && !bytes.HasPrefix(key, []byte("..."))
}

// isPlain reports whether text is certainly one whole unquoted scalar.
func isPlain(text []byte) bool {
	if len(text) == 0 {
		return false
	}
	c := text[0]
	word := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '/' || c == '.' || c == '_'
	if flag := c == '-' && len(text) > 1 && text[1] != ' ' && !bytes.HasPrefix(text, []byte("---")); !word && !flag {
		return false
	}
	for _, next := range text[1:] {
		if next < ' ' || next > '~' || c == ':' && next == ' ' || c == ' ' && next == '#' {
			return false
		}
		c = next
	}
	return c != ':' && c != ' '
}

func printable(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return c < ' ' || c > '~' })
}
