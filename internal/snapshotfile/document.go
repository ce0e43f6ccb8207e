package snapshotfile

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// batchBytes is how much text waits to be decoded in parallel.
const batchBytes = 1 << 20

// document gathers the items of what may be a list. kubectl writes the kind
// after the items, so only finish can tell.
type document struct {
	*reader
	line     int
	hasItems bool
	items    []item
	decoded  int // items[:decoded] have been through decode
	waiting  int // bytes in the rest
}

func (d *document) add(it item) error {
	if err := d.countOne(); err != nil {
		return err
	}
	// Flushing first leaves the last item to finish, which knows if the list was cut short.
	if d.waiting > batchBytes {
		if err := d.flush(metav1.TypeMeta{}); err != nil {
			return err
		}
	}
	d.items = append(d.items, it)
	d.waiting += len(it.text)
	return nil
}

// flush decodes the waiting items, and returns the error of the first bad one.
func (d *document) flush(implied metav1.TypeMeta) error {
	batch := d.items[d.decoded:]
	d.decoded, d.waiting = len(d.items), 0
	errs := make([]error, len(batch))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(batch)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(batch)); i = next.Add(1) - 1 {
				errs[i] = batch[i].decode(implied)
			}
		})
	}
	workers.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// finish takes the document's JSON less its items, and adds the objects to the result.
func (d *document) finish(head []byte) error {
	if err := d.countOne(); err != nil {
		return err
	}
	whole := item{text: head, line: d.line}
	meta, err := whole.typeMeta()
	if err != nil {
		return err
	}
	if meta.Kind == "Table" && strings.HasPrefix(meta.APIVersion, metav1.GroupName+"/") {
		return atLine(d.line, errTable)
	}
	itemKind, isList := strings.CutSuffix(meta.Kind, "List")
	var rest struct {
		Metadata struct {
			Name     string `json:"name"`
			Continue string `json:"continue"`
		} `json:"metadata"`
		Items any `json:"items"`
	}
	if isList || d.hasItems {
		if err := utiljson.Unmarshal(head, &rest); err != nil {
			return whole.explain("list", err)
		}
	}
	switch named := rest.Metadata.Name != ""; {
	case d.hasItems && !isList && !named:
		return errCutList
	case !isList, named && itemKind != "": // a custom kind may have items, or end in List
		if err := whole.decode(metav1.TypeMeta{}); err != nil {
			return err
		}
		if whole.text != nil && !isList {
			return whole.untyped()
		}
		d.keep(whole)
		return nil
	case rest.Items != nil && !d.hasItems:
		return atLine(d.line, fmt.Errorf("the items of %q are not an array", meta.Kind))
	case rest.Metadata.Continue != "":
		return fmt.Errorf("%w: the list is one page of several (metadata.continue is set)", errTruncated)
	}

	implied := metav1.TypeMeta{APIVersion: meta.APIVersion, Kind: itemKind}
	if _, known, err := lookUp(implied); err != nil {
		return atLine(d.line, err)
	} else if known {
		d.out.Kinds.Insert(itemKind)
	}
	d.decoded = 0 // again, for the items that lack a kind of their own
	if err := d.flush(implied); err != nil {
		return err
	}
	for _, it := range d.items {
		switch {
		case it.isList:
			err = atLine(it.line, d.jsonDocument(textSource(it.text, it.line)))
		case it.text != nil:
			err = it.untyped()
		default:
			d.keep(it)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errCutList = fmt.Errorf("%w: it has items but no `kind: List`, which kubectl writes after them", errTruncated)

func (r *reader) keep(it item) {
	if r.last = it.object; it.object == nil {
		return
	}
	key := objectKey{it.object.GetObjectKind().GroupVersionKind().Kind, it.object.GetNamespace(), it.object.GetName()}
	if i, seen := r.out.index[key]; seen {
		r.out.Objects[i] = it.object
		return
	}
	r.out.index[key] = len(r.out.Objects)
	r.out.Objects = append(r.out.Objects, it.object)
	r.out.Kinds.Insert(key.kind)
}
