// Package adapter converts cluster-api's MachineDrainRules, with [DrainRules].
//
// Its other names forward to package drain/adapter/controllerruntime, which does
// not require cluster-api. New code imports that.
package adapter
