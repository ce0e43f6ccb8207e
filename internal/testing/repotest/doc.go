// Package repotest tests the repository itself: its import rules and its docs.
package repotest
