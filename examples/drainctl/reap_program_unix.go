//go:build unix

package main

import (
	"os/exec"
	"syscall"
)

// killWithChildren gives the command a process group, and makes Cancel end all of it.
func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
