package main

// commands is the command table, in the order of the help text.
var commands = []command{
	// Each is declared in the file of its name.
	drainCommand,
	uncordonCommand,
	planCommand,
	preflightCommand,
	csiCommand,
	taintsCommand,
	reapCommand,
}
