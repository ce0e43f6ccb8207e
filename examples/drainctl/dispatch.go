package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"
)

// command is one subcommand.
type command struct {
	name     string
	args     string // for the usage line, such as "NODE"
	summary  string // one line
	details  string // optional paragraphs for the command's help
	readOnly bool   // it never writes, so a signal ends it at once
	// setup declares the flags and returns what to do once they are parsed. It may
	// be called more than once, so it must do nothing else.
	setup func(*pflag.FlagSet) action
}

// action gets the arguments that are not flags.
type action func(ctx context.Context, a *app, args []string) error

// usageError is a mistake on the command line.
type usageError struct {
	error
	command string
}

func usagef(format string, args ...any) error { return usageError{error: fmt.Errorf(format, args...)} }

func (e usageError) invocation() string { return strings.TrimSpace(programName() + " " + e.command) }

// oneNode returns the only argument, without the "node/" that `kubectl get -o name` adds.
func oneNode(args []string) (string, error) {
	if len(args) != 1 || nodeName(args[0]) == "" {
		return "", usagef("expected one node name, got %q", args)
	}
	return nodeName(args[0]), nil
}

func nodeName(arg string) string {
	if kind, name, ok := strings.Cut(arg, "/"); ok && (kind == "node" || kind == "nodes" || kind == "no") {
		return name
	}
	return arg
}

func programName() string {
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		return "kubectl drainctl"
	}
	return "drainctl"
}

func (a *app) dispatch(ctx context.Context, table []command, args []string) error {
	// Only a command's own flags tell a flag's value from the command's name, so
	// each command gets to read the line.
	for _, c := range table {
		flags := newFlags(&connection{})
		c.setup(flags)
		flags.SetInterspersed(false)
		if flags.Parse(args) == nil && flags.Arg(0) == c.name {
			return a.invoke(ctx, c, args)
		}
	}

	flags := newFlags(&connection{})
	flags.SetInterspersed(false)
	if err := flags.Parse(args); err != nil {
		// The command that the user seems to mean can best say which flag is wrong.
		for _, c := range table {
			own := newFlags(&connection{})
			c.setup(own)
			if ownErr := own.Parse(args); ownErr != nil && slices.Contains(args, c.name) {
				return usageError{ownErr, c.name}
			}
		}
		return usageError{error: err}
	}
	help, _ := flags.GetBool("help")
	switch name := flags.Arg(0); {
	case name == "help" && flags.NArg() > 1:
		return a.dispatch(ctx, table, []string{flags.Arg(1), "--help"})
	case name == "help", name == "" && help:
		printOverview(a.stdout, table)
		return nil
	case name == "":
		printOverview(a.stderr, table)
		return errors.New("no command given")
	default:
		return usagef("unknown command %q", name)
	}
}

func (a *app) invoke(ctx context.Context, c command, args []string) error {
	flags := newFlags(&a.connection)
	act := c.setup(flags)
	if err := flags.Parse(args); err != nil {
		return usageError{err, c.name}
	}
	if help, _ := flags.GetBool("help"); help {
		printHelp(a.stdout, c)
		return nil
	}
	patience := windDown
	if c.readOnly || flags.Changed("filename") {
		patience = 0
	}
	err := abandonAfter(ctx, patience, func() error { return act(ctx, a, flags.Args()[1:]) })
	if errors.As(err, &usageError{}) {
		return usageError{err, c.name}
	}
	return err
}

// windDown is how long a command that writes may go on after a signal, to let its
// calls end and save its state. It is within a pod's default grace period.
const windDown = 20 * time.Second

// abandonAfter waits for work, but only for so long once ctx has ended. Reading
// files and planning take no context, and can be long.
func abandonAfter(ctx context.Context, patience time.Duration, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		return ctx.Err()
	}
}

// newFlags returns the flags that every command has.
func newFlags(conn *connection) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolP("help", "h", false, "Show help")
	conn.addFlags(flags)
	return flags
}

const helpWidth = 100

func printOverview(w io.Writer, table []command) {
	fmt.Fprintf(w, "Drain Kubernetes nodes, and explain what holds them.\n\nUsage:\n  %s COMMAND [flags]\n\nCommands:\n", programName())
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range table {
		fmt.Fprintf(columns, "  %s %s\t%s\n", c.name, c.args, c.summary)
	}
	fmt.Fprintln(columns, "  help COMMAND\tShow a command's flags")
	columns.Flush()
	fmt.Fprintf(w, "\nExit codes: 0 done, 1 usage or error, 2 blocked, 3 timed out.\n\nFlags of every command:\n%s",
		newFlags(&connection{}).FlagUsagesWrapped(helpWidth))
}

func printHelp(w io.Writer, c command) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	c.setup(own)
	fmt.Fprintf(w, "%s\n\nUsage:\n  %s [flags]\n\n", strings.TrimSpace(c.summary+"\n\n"+c.details),
		strings.TrimSpace(programName()+" "+c.name+" "+c.args))
	if own.HasAvailableFlags() {
		fmt.Fprintf(w, "Flags:\n%s\n", own.FlagUsagesWrapped(helpWidth))
	}
	fmt.Fprintf(w, "Run '%s help' for the connection flags and exit codes.\n", programName())
}
