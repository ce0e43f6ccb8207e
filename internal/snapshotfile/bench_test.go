//go:build unix

package snapshotfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/drainkit/drainkit/internal/testing/cputime"
)

func BenchmarkRead(b *testing.B) {
	for _, form := range []struct {
		name string
		list func(int) string
	}{{"json", jsonList}, {"yaml", yamlList}} {
		for _, n := range []int{15_000, 150_000} {
			b.Run(fmt.Sprintf("%s/pods=%d", form.name, n), func(b *testing.B) {
				// From a file, so that the text is not on the heap to flatter the collector.
				path := filepath.Join(b.TempDir(), "dump")
				text := []byte(form.list(n))
				b.SetBytes(int64(len(text)))
				if err := os.WriteFile(path, text, 0o600); err != nil {
					b.Fatal(err)
				}
				runtime.GC()
				b.ReportAllocs()
				start := cputime.Seconds()
				for b.Loop() {
					var c Contents
					file := must(os.Open(path))
					if err := errors.Join(c.Read(path, file), file.Close()); err != nil || len(c.Objects) != n {
						b.Fatal(len(c.Objects), err)
					}
				}
				b.ReportMetric((cputime.Seconds()-start)/float64(b.N), "cpu-s/op")
			})
		}
	}
}
