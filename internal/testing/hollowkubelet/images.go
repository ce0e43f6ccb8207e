package main

import (
	"context"
	"errors"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	critest "k8s.io/cri-api/pkg/apis/testing"
)

// images has every image, but for those that the settings call unpullable.
type images struct {
	*critest.FakeImageService
	machine *machine
}

func newImages(m *machine) images {
	fake := critest.NewFakeImageService()
	usage := []*cri.FilesystemUsage{{FsId: &cri.FilesystemIdentifier{Mountpoint: m.dir}, UsedBytes: &cri.UInt64Value{}}}
	fake.SetFakeFilesystemUsage(usage)
	fake.SetFakeContainerFilesystemUsage(usage)
	return images{fake, m}
}

func (i images) lacks(spec *cri.ImageSpec) bool {
	return i.machine.settings().Unpullable[strings.TrimSuffix(spec.Image, ":latest")]
}

func (i images) ImageStatus(_ context.Context, spec *cri.ImageSpec, _ bool) (*cri.ImageStatusResponse, error) {
	if i.lacks(spec) {
		return &cri.ImageStatusResponse{}, nil
	}
	return &cri.ImageStatusResponse{Image: &cri.Image{Id: spec.Image, Size: 1, Spec: spec}}, nil
}

func (i images) PullImage(_ context.Context, spec *cri.ImageSpec, _ *cri.AuthConfig, _ *cri.PodSandboxConfig) (string, error) {
	if i.lacks(spec) {
		return "", errors.New("no such image")
	}
	return spec.Image, nil
}
