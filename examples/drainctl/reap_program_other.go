//go:build !unix

package main

import "os/exec"

// killWithChildren does nothing without process groups: Cancel ends the command alone.
func killWithChildren(*exec.Cmd) {}
