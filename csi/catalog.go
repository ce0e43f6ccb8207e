package csi

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Catalog looks up claims and volumes. known=false means "not read"; nil with
// known=true means "does not exist". A nil Catalog knows nothing.
type Catalog interface {
	Claim(namespace, name string) (claim *corev1.PersistentVolumeClaim, known bool)
	Volume(name string) (volume *corev1.PersistentVolume, known bool)
}

// NewCatalog indexes complete lists: what they lack does not exist.
func NewCatalog(claims []*corev1.PersistentVolumeClaim, volumes []*corev1.PersistentVolume) Catalog {
	c := listCatalog{
		claims:  make(map[types.NamespacedName]*corev1.PersistentVolumeClaim, len(claims)),
		volumes: make(map[string]*corev1.PersistentVolume, len(volumes)),
	}
	for _, claim := range claims {
		if claim != nil {
			c.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
		}
	}
	for _, volume := range volumes {
		if volume != nil {
			c.volumes[volume.Name] = volume
		}
	}
	return c
}

type listCatalog struct {
	claims  map[types.NamespacedName]*corev1.PersistentVolumeClaim
	volumes map[string]*corev1.PersistentVolume
}

func (c listCatalog) Claim(namespace, name string) (*corev1.PersistentVolumeClaim, bool) {
	return c.claims[types.NamespacedName{Namespace: namespace, Name: name}], true
}

func (c listCatalog) Volume(name string) (*corev1.PersistentVolume, bool) {
	return c.volumes[name], true
}
