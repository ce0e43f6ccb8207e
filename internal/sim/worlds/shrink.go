package worlds

import (
	"reflect"
	"slices"
)

// Shrink returns a world that still fails, and from which nothing more can be
// taken away: no element of a list, no field, no unit of a small count.
func Shrink(w World, fails func(World) bool) World {
	for smaller := true; smaller; {
		smaller = false
		for i := len(w.Workloads) - 1; i >= 0; i-- {
			if candidate := w.without(i); fails(candidate) {
				w, smaller = candidate, true
			}
		}
		w.Workloads, w.Budgets, w.Faults, w.Later = slices.Clone(w.Workloads), slices.Clone(w.Budgets), slices.Clone(w.Faults), slices.Clone(w.Later)
		if simplify(reflect.ValueOf(&w).Elem(), func() bool { return fails(w) }) {
			smaller = true
		}
	}
	return w
}

// without drops a workload and renumbers what refers to the others.
func (w World) without(i int) World {
	w.Workloads = slices.Delete(slices.Clone(w.Workloads), i, i+1)
	for j := range w.Workloads {
		switch rule := &w.Workloads[j].Rule; {
		case rule.After == i+1:
			rule.After = 0
		case rule.After > i+1:
			rule.After--
		}
	}
	w.Budgets = slices.DeleteFunc(slices.Clone(w.Budgets), func(b Budget) bool { return !b.All && b.Workload == i })
	for j := range w.Budgets {
		if w.Budgets[j].Workload > i {
			w.Budgets[j].Workload--
		}
	}
	return w
}

// simplify changes v in place, keeps each change after which the world still
// fails, and reports whether it kept any.
func simplify(v reflect.Value, fails func() bool) bool {
	try := func(candidate reflect.Value) bool {
		old := reflect.New(v.Type()).Elem()
		old.Set(v)
		if v.Set(candidate); fails() {
			return true
		}
		v.Set(old)
		return false
	}
	if v.IsZero() {
		return false
	}
	if try(reflect.Zero(v.Type())) {
		return true
	}
	changed := false
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			changed = simplify(v.Field(i), fails) || changed
		}
	case reflect.Slice:
		for i := v.Len() - 1; i >= 0; i-- {
			rest := reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v.Slice(0, i))
			changed = try(reflect.AppendSlice(rest, v.Slice(i+1, v.Len()))) || simplify(v.Index(i), fails) || changed
		}
	case reflect.Int:
		const smallCount = 4
		changed = v.Int() > 1 && v.Int() <= smallCount && try(reflect.ValueOf(int(v.Int()-1)))
	}
	return changed
}
