package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const mutantPackage = "github.com/drainkit/drainkit/internal/testing/mutate/mutant"

func goCommand(args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w", args[0], err)
	}
	return out, nil
}

// findSites lists every site in the packages, in order of source.
func findSites(packages []string) ([]site, error) {
	out, err := goCommand(append([]string{"list", "-deps", "-export", "-json=ImportPath,Dir,GoFiles,Export,DepOnly"}, packages...)...)
	if err != nil {
		return nil, err
	}
	var sites []site
	files, exports := token.NewFileSet(), map[string]string{}
	config := types.Config{Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
			DepOnly                 bool
		}
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		if exports[p.ImportPath] = p.Export; p.DepOnly {
			continue
		}
		info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
		trees, sources := make([]*ast.File, len(p.GoFiles)), make([][]byte, len(p.GoFiles))
		for i, name := range p.GoFiles {
			path := filepath.Join(p.Dir, name)
			if sources[i], err = os.ReadFile(path); err != nil {
				return nil, err
			}
			if trees[i], err = parser.ParseFile(files, path, sources[i], parser.SkipObjectResolution); err != nil {
				return nil, err
			}
		}
		if _, err := config.Check(p.ImportPath, files, trees, info); err != nil {
			return nil, err
		}
		for i, tree := range trees {
			f := finder{files: files, info: info, source: sources[i]}
			f.find(tree)
			sites = append(sites, f.sites...)
		}
	}
	return sites, nil
}

// plant writes copies of the files with the bugs in them, numbered from 1, and
// returns an overlay for the go command.
func plant(bugs []site, dir string) (string, error) {
	byFile := map[string][]int{}
	for i, bug := range bugs {
		byFile[bug.at.Filename] = append(byFile[bug.at.Filename], i)
	}
	replace := map[string]string{}
	for path, indexes := range byFile {
		source, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		replace[path] = filepath.Join(dir, strconv.Itoa(indexes[0])+".go")
		if err := os.WriteFile(replace[path], rewrite(source, bugs, indexes), 0o600); err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(struct{ Replace map[string]string }{replace})
	overlay := filepath.Join(dir, "overlay.json")
	return overlay, cmp.Or(err, os.WriteFile(overlay, data, 0o600))
}

// rewrite wraps the sites of one file, the outer ones first.
func rewrite(source []byte, bugs []site, indexes []int) []byte {
	slices.SortStableFunc(indexes, func(a, b int) int {
		return cmp.Or(cmp.Compare(bugs[a].at.Offset, bugs[b].at.Offset), cmp.Compare(bugs[b].end, bugs[a].end))
	})
	opens, closes := map[int]string{}, map[int]string{}
	for _, i := range indexes {
		bug := bugs[i]
		opens[bug.at.Offset] += strings.Replace(bug.before, "#", strconv.Itoa(i+1), 1)
		closes[bug.end] = bug.after + closes[bug.end]
	}
	clause := bytes.Index(append([]byte("\n"), source...), []byte("\npackage "))
	opens[clause+bytes.IndexByte(source[clause:], '\n')] = "; import " + strconv.Quote(mutantPackage)
	var out []byte
	for offset, b := range source {
		out = append(append(out, closes[offset]+opens[offset]...), b)
	}
	return out
}
