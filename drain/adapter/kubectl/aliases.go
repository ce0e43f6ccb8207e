package kubectl

import kdrain "k8s.io/kubectl/pkg/drain"

// These are kubectl's own types, so that a caller needs no second import. The
// methods of Helper remain kubectl's code.
type (
	Helper          = kdrain.Helper
	CordonHelper    = kdrain.CordonHelper
	PodFilter       = kdrain.PodFilter
	PodDelete       = kdrain.PodDelete
	PodDeleteList   = kdrain.PodDeleteList
	PodDeleteStatus = kdrain.PodDeleteStatus
)

// These are kubectl's own constants.
const (
	EvictionKind               = kdrain.EvictionKind
	EvictionSubresource        = kdrain.EvictionSubresource
	PodDeleteStatusTypeOkay    = kdrain.PodDeleteStatusTypeOkay
	PodDeleteStatusTypeSkip    = kdrain.PodDeleteStatusTypeSkip
	PodDeleteStatusTypeWarning = kdrain.PodDeleteStatusTypeWarning
	PodDeleteStatusTypeError   = kdrain.PodDeleteStatusTypeError
)

// These are kubectl's own functions.
var (
	CheckEvictionSupport             = kdrain.CheckEvictionSupport
	NewCordonHelper                  = kdrain.NewCordonHelper
	NewCordonHelperFromRuntimeObject = kdrain.NewCordonHelperFromRuntimeObject
	MakePodDeleteStatusOkay          = kdrain.MakePodDeleteStatusOkay
	MakePodDeleteStatusSkip          = kdrain.MakePodDeleteStatusSkip
	MakePodDeleteStatusWithWarning   = kdrain.MakePodDeleteStatusWithWarning
	MakePodDeleteStatusWithError     = kdrain.MakePodDeleteStatusWithError
)
