package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// site is one bug that can be planted. It wraps a piece of source in before and
// after, in which # stands for the bug's number. So bugs nest, and one binary holds them all.
type site struct {
	at            token.Position
	end           int
	before, after string
	change        string
}

// finder lists the sites of one file.
type finder struct {
	files  *token.FileSet
	info   *types.Info
	source []byte
	sites  []site
}

// wording names the functions that only make text or check a configuration.
var wording = []string{"String", "Message", "Error", "Validate", "validate"}

func (f *finder) find(file *ast.File) {
	for _, decl := range file.Decls {
		if fn, ok := decl.(*ast.FuncDecl); ok && fn.Body != nil && !slices.Contains(wording, fn.Name.Name) {
			ast.Inspect(fn.Body, f.visit)
		}
	}
}

func (f *finder) text(n ast.Node) string {
	return string(f.source[f.files.Position(n.Pos()).Offset:f.files.Position(n.End()).Offset])
}

func (f *finder) add(n ast.Node, before, after, change string) {
	what := strings.Join(strings.Fields(f.text(n)), " ")
	f.sites = append(f.sites, site{f.files.Position(n.Pos()), f.files.Position(n.End()).Offset, before, after, fmt.Sprintf("%.90s: %s", what, change)})
}

func (f *finder) force(e ast.Expr, value bool) {
	if value {
		f.add(e, "(mutant.On(#) || (", "))", "always true")
	} else {
		f.add(e, "(!mutant.On(#) && (", "))", "always false")
	}
}

func (f *finder) negate(e ast.Expr) { f.add(e, "(mutant.On(#) != (", "))", "negated") }

func (f *finder) visit(n ast.Node) bool {
	switch n := n.(type) {
	case *ast.GenDecl:
		return n.Tok == token.VAR
	case *ast.IfStmt:
		f.force(n.Cond, true)
		f.force(n.Cond, false)
	case *ast.BlockStmt:
		f.statements(n.List)
	case *ast.CaseClause:
		f.statements(n.Body)
	case *ast.SwitchStmt:
		for _, clause := range n.Body.List {
			for _, e := range clause.(*ast.CaseClause).List {
				if n.Tag == nil {
					f.force(e, false)
				}
			}
		}
	case *ast.Ident:
		if n.Name == "true" || n.Name == "false" {
			f.negate(n)
		}
	case *ast.BinaryExpr:
		if f.info.Types[n].Value != nil {
			return false
		}
		f.binary(n)
	case *ast.CallExpr:
		name := f.text(n.Fun)
		if other, ok := map[string]string{"min": "max", "max": "min"}[name]; ok {
			f.add(n, "mutant.Pick(#, ", ", "+other+strings.TrimPrefix(f.text(n), name)+")", other+" instead")
		}
	}
	return true
}

func (f *finder) binary(e *ast.BinaryExpr) {
	x, y := f.text(e.X), f.text(e.Y)
	switch e.Op {
	case token.LAND, token.LOR:
		f.force(e.X, e.Op == token.LAND)
		f.force(e.Y, e.Op == token.LAND)
	case token.EQL, token.NEQ:
		f.negate(e)
	case token.LSS, token.LEQ, token.GTR, token.GEQ:
		f.negate(e)
		f.add(e, "((mutant.On(#) && "+x+" == "+y+") != (", "))", "off by one")
	case token.ADD, token.SUB:
		if basic, ok := f.info.TypeOf(e).Underlying().(*types.Basic); ok && basic.Info()&types.IsNumeric != 0 {
			other := map[token.Token]string{token.ADD: "-", token.SUB: "+"}[e.Op]
			f.add(e, "mutant.Pick(#, ", ", "+x+other+"("+y+"))", other+" instead")
		}
	}
}

func (f *finder) statements(list []ast.Stmt) {
	for _, s := range list {
		removable := false
		switch s := s.(type) {
		case *ast.AssignStmt:
			removable = s.Tok != token.DEFINE
		case *ast.ExprStmt:
			removable = !strings.HasPrefix(f.text(s), "panic(")
		case *ast.IncDecStmt:
			removable = true
		case *ast.BranchStmt:
			removable = s.Tok == token.BREAK || s.Tok == token.CONTINUE
		}
		if removable {
			f.add(s, "if !mutant.On(#) { ", " }", "removed")
		}
	}
}
