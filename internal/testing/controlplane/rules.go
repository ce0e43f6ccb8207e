package controlplane

import (
	"os"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// Rules returns the rules of the named ClusterRoles in a manifest, so that a test
// runs with the permissions that the project publishes.
func (f *Fixture) Rules(path string, roles ...string) []rbacv1.PolicyRule {
	f.t.Helper()
	data, err := os.ReadFile(path)
	f.must(err)
	byName := map[string][]rbacv1.PolicyRule{}
	for document := range strings.SplitSeq(string(data), "\n---") {
		var role rbacv1.ClusterRole
		f.must(yaml.Unmarshal([]byte(document), &role))
		byName[role.Name] = append(byName[role.Name], role.Rules...)
	}
	var rules []rbacv1.PolicyRule
	for _, name := range roles {
		if len(byName[name]) == 0 {
			f.t.Fatalf("%s has no ClusterRole %s", path, name)
		}
		rules = append(rules, byName[name]...)
	}
	return rules
}
