package main

import (
	"bufio"
	"fmt"
	"io"
	"strings"
)

// writeDOT draws a box for each step. Every arrow points at what is waited for.
func (r planReport) writeDOT(out io.Writer) error {
	w := bufio.NewWriter(out)
	var unread strings.Builder
	writeUnread(&unread, r.NotRead, r.Unread)
	title := strings.Split(strings.TrimSpace(fmt.Sprintf("Plan for node %s: %s\n%s", escape(r.Node), r.Outcome, &unread)), "\n")
	fmt.Fprintf(w, "digraph drain {\n  label=%s;\n  labelloc=t;\n  rankdir=RL;\n  compound=true;\n  node [shape=box];\n", dotQuote(title...))

	id := func(p planPod) string { return dotQuote(p.ref().String()) }
	groups := r.byStep()
	for i, pods := range groups {
		label, style := fmt.Sprint("step ", pods[0].Step), "solid"
		if pods[0].Step == 0 {
			label, style = "not leaving", "dashed"
		}
		fmt.Fprintf(w, "  subgraph cluster_%d {\n    label=%q;\n    style=%s;\n", i, label, style)
		for _, p := range pods {
			fmt.Fprintf(w, "    %s [label=%s];\n", id(p), dotQuote(refPath(p.ref()), fmt.Sprintf("%s, %s", p.Verdict, p.State), p.Reason))
		}
		fmt.Fprintln(w, "  }")
		if i > 0 && pods[0].Step > 0 && pods[0].Order > groups[i-1][0].Order {
			fmt.Fprintf(w, "  %s -> %s [ltail=cluster_%d, lhead=cluster_%d, style=dashed, label=\"order\"];\n", id(pods[0]), id(groups[i-1][0]), i, i-1)
		}
	}
	for _, p := range r.Pods {
		for _, d := range p.WaitsFor {
			fmt.Fprintf(w, "  %s -> %s [label=%s];\n", id(p), dotQuote(d.After.String()), dotQuote("until "+string(d.Until), d.Reason))
		}
	}
	for i, b := range r.Blockers {
		lines := []string{fmt.Sprintf("%s (%s)", b.Reason, certainty(b.Blocker))}
		for _, cause := range b.Chain {
			lines = append(lines, cause.Object.String()+": "+cause.Detail)
		}
		fmt.Fprintf(w, "  blocker_%d [shape=note, color=red, label=%s];\n", i, dotQuote(append(lines, b.Remedy)...))
		for _, pod := range b.Pods {
			fmt.Fprintf(w, "  %s -> blocker_%d [color=red];\n", dotQuote(pod.String()), i)
		}
	}
	fmt.Fprintln(w, "}")
	return w.Flush()
}
