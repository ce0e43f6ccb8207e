// Package peers holds the tests that run drainkit beside the real drain code of
// kubectl and cluster-api. It is a module of its own, so that importers of
// drainkit do not require either.
package peers
