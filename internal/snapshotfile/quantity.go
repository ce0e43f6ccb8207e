package snapshotfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
)

// The API's parser takes hours over a quantity such as 1e-999999999.
var hugeExponent = regexp.MustCompile(`^\s*[+-]?[0-9.]*[eE][+-]?[0-9]{4,}\s*$`)

// quantityFields hold a quantity or a map of them, in the kinds that are read.
var quantityFields = map[string]bool{
	"requests": true, "limits": true, "overhead": true, "allocatedResources": true,
	"capacity": true, "allocatable": true, "sizeLimit": true, "divisor": true,
}

// checkQuantities looks at where the text stands, as a hash in a label can have the same form.
func checkQuantities(text []byte) error {
	if !mayHaveHugeExponent(text) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return err
	}
	return checkExponents(tree, "")
}

// mayHaveHugeExponent finds an e and four digits or more that end a value.
func mayHaveHugeExponent(text []byte) bool {
	digits := 0
	for i, c := range text {
		if '0' <= c && c <= '9' {
			digits++
			continue
		}
		if digits >= 4 && (c <= ' ' || c == '"' || c == ',' || c == '}') {
			before := bytes.TrimRight(text[:i-digits], "+-")
			if n := len(before); n > 0 && before[n-1]|0x20 == 'e' && !endsInLetter(bytes.TrimRight(before[:n-1], "0123456789.+-")) {
				return true
			}
		}
		digits = 0
	}
	return false
}

// endsInLetter keeps names such as node-1234 off the slow path.
func endsInLetter(text []byte) bool {
	return len(text) > 0 && 'a' <= text[len(text)-1]|0x20 && text[len(text)-1]|0x20 <= 'z'
}

// checkExponents takes the quantity field that value is in, if any.
func checkExponents(value any, field string) error {
	switch v := value.(type) {
	case map[string]any:
		for key, child := range v {
			in := field
			if quantityFields[key] {
				in = key
			} else if key == "metadata" {
				continue
			}
			if err := checkExponents(child, in); err != nil {
				return err
			}
		}
	case []any:
		for _, child := range v {
			if err := checkExponents(child, field); err != nil {
				return err
			}
		}
	case string, json.Number:
		if text := fmt.Sprint(v); field != "" && hugeExponent.MatchString(text) {
			return fmt.Errorf("field %s: the quantity %.40s is out of range", field, text)
		}
	}
	return nil
}
