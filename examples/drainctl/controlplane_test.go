//go:build controlplane

package main

import (
	"os"
	"testing"

	"github.com/drainkit/drainkit/internal/testing/controlplane"
)

var sharedPlane *controlplane.Plane

func TestMain(m *testing.M) { os.Exit(controlplane.Main(m, &sharedPlane, controlplane.Options{})) }
