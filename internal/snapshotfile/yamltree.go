package snapshotfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errAliases = errors.New("YAML aliases expand past the size limit")

// yamlToJSON converts one document that begins on the given line of the input.
func yamlToJSON(text []byte, line int) ([]byte, error) {
	if out, ok := blockToJSON(text); ok {
		return out, nil
	}
	return treeToJSON(text, line)
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// treeToJSON handles all of YAML, and is the judge of what is an error.
func treeToJSON(text []byte, line int) ([]byte, error) {
	root, err := parseYAML(text)
	if err != nil {
		message := err.Error()
		if m := yamlErrorPrefix.FindStringSubmatch(message); m != nil {
			n, _ := strconv.Atoi(m[1])
			line, message = line+max(n-1, 0), message[len(m[0]):]
		}
		if strings.Contains(message, "exceeded max depth") {
			return nil, atLine(line, errDepth)
		}
		return nil, atLine(line, fmt.Errorf("invalid YAML: %.200s", message))
	}
	w := newWriter(text)
	if err := w.tree(root, 0, 0); err != nil {
		return nil, atLine(line+w.line, err)
	}
	return w.out, nil
}

func parseYAML(text []byte) (*yaml.Node, error) {
	var doc, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&doc); err != nil {
		return nil, err
	}
	if err := decoder.Decode(&extra); err == nil {
		return nil, errors.New("a document marker follows an unusual line break")
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return doc.Content[0], nil
}

// writer builds JSON in which each key and element is on the line that it had in the YAML.
type writer struct {
	out   []byte
	line  int // from zero
	limit int // on len(out), against alias bombs
}

func newWriter(yamlText []byte) writer {
	return writer{out: make([]byte, 0, len(yamlText)), limit: 64<<10 + 32*len(yamlText)}
}

// element starts a key or an array element on a line.
func (w *writer) element(line int) {
	if last := w.out[len(w.out)-1]; last != '{' && last != '[' {
		w.out = append(w.out, ',')
	}
	for ; w.line < line; w.line++ {
		w.out = append(w.out, '\n')
	}
}

// tree writes a node that was parsed from text starting at line base.
func (w *writer) tree(n *yaml.Node, base, depth int) error {
	if depth > maxDepth {
		return errDepth
	}
	if len(w.out) > w.limit {
		return errAliases
	}
	switch n.Kind {
	case yaml.AliasNode:
		return w.tree(n.Alias, base, depth+1)
	case yaml.SequenceNode:
		w.out = append(w.out, '[')
		for _, child := range n.Content {
			w.element(base + child.Line - 1)
			if err := w.tree(child, base, depth+1); err != nil {
				return err
			}
		}
		w.out = append(w.out, ']')
	case yaml.MappingNode:
		w.out = append(w.out, '{')
		if err := w.members(n, base, depth+1, map[string]*yaml.Node{}); err != nil {
			return err
		}
		w.out = append(w.out, '}')
	default:
		if n.Style == 0 || n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str" {
			w.out = appendPlain(w.out, []byte(n.Value))
		} else {
			w.out = appendString(w.out, []byte(n.Value))
		}
	}
	return nil
}

// members writes a mapping's own keys, then those that it merges with "<<".
// written maps each key to the mapping that gave it.
func (w *writer) members(n *yaml.Node, base, depth int, written map[string]*yaml.Node) error {
	// A merge can cost time and write nothing, so it draws on the limit too.
	if w.limit -= 1 + len(n.Content); len(w.out) > w.limit {
		return errAliases
	}
	if depth > maxDepth {
		return errDepth
	}
	switch n.Kind {
	case yaml.AliasNode:
		target := *n.Alias // a copy, so that merging it twice repeats no key
		return w.members(&target, base, depth+1, written)
	case yaml.ScalarNode:
		return errors.New("invalid YAML: only mappings can be merged with <<")
	}
	var merged []*yaml.Node
	if n.Kind == yaml.SequenceNode {
		merged = n.Content
	}
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		switch {
		case key.Kind != yaml.ScalarNode:
			return errors.New("invalid YAML: a key is not a string")
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case written[key.Value] == n:
			w.element(base + key.Line - 1)
			return fmt.Errorf("invalid YAML: key %.80q is repeated; if outputs were joined, put a line of --- between them", key.Value)
		case written[key.Value] == nil:
			written[key.Value] = n
			w.element(base + key.Line - 1)
			w.out = append(appendString(w.out, []byte(key.Value)), ':')
			if err := w.tree(value, base, depth); err != nil {
				return err
			}
		}
	}
	for _, m := range merged {
		if err := w.members(m, base, depth+1, written); err != nil {
			return err
		}
	}
	return nil
}

var yamlFloat = regexp.MustCompile(`^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$`)

// appendPlain gives an unquoted scalar the type that kubectl would, by the rules of YAML 1.1.
func appendPlain(out, s []byte) []byte {
	switch string(s) {
	case "", "~", "null", "Null", "NULL":
		return append(out, "null"...)
	case "true", "True", "TRUE", "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
		return append(out, "true"...)
	case "false", "False", "FALSE", "n", "N", "no", "No", "NO", "off", "Off", "OFF":
		return append(out, "false"...)
	}
	if c := s[0]; '0' <= c && c <= '9' || c == '-' || c == '+' || c == '.' {
		number := strings.ReplaceAll(string(s), "_", "")
		if i, err := strconv.ParseInt(number, 0, 64); err == nil {
			return strconv.AppendInt(out, i, 10)
		}
		if f, err := strconv.ParseFloat(number, 64); err == nil && yamlFloat.MatchString(number) {
			return strconv.AppendFloat(out, f, 'f', -1, 64)
		}
	}
	return appendString(out, s)
}

func appendString(out, s []byte) []byte {
	const hex = "0123456789abcdef"
	out = append(out, '"')
	for _, c := range s {
		switch {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ':
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}
