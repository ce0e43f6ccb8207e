package controlplane

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const auditLog = "audit.log"

// Only the users of fixtures are service accounts, so the log holds nothing else.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- level: Metadata
  userGroups: ["system:serviceaccounts"]
`

// User is an identity whose rights are limited and whose requests are recorded.
type User struct {
	Name       string
	Config     *rest.Config // has no client rate limit
	Client     kubernetes.Interface
	Kubeconfig string // path of a file

	f *Fixture
}

// Request is one HTTP request, as the API server's audit log has it.
type Request struct {
	Time      time.Time
	Verb      string // get, list, watch, create, patch, ...
	Resource  string // such as "pods" or "pods/eviction"; empty for discovery
	Namespace string
	Name      string
	URI       string
	Code      int // zero until the response is logged, just after it is sent
}

// Admin makes a user who may do anything, for counting requests.
func (f *Fixture) Admin(name string) *User {
	f.t.Helper()
	all := []string{"*"}
	return f.User(name, rbacv1.PolicyRule{APIGroups: all, Resources: all, Verbs: all})
}

// User makes a user with exactly these cluster-wide rules, and waits until they hold.
func (f *Fixture) User(name string, rules ...rbacv1.PolicyRule) *User {
	f.t.Helper()
	ctx, accounts, rbac := f.t.Context(), f.Client.CoreV1().ServiceAccounts(f.Namespace), f.Client.RbacV1()
	role := metav1.ObjectMeta{Name: f.Namespace + "-" + name}
	// A right that only this role gives shows when the authorizer has caught up.
	marker := rbacv1.PolicyRule{APIGroups: []string{prefix}, Resources: []string{"markers"}, Verbs: []string{"get"}}
	create(f, accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}})
	create(f, rbac.ClusterRoles(), &rbacv1.ClusterRole{ObjectMeta: role, Rules: append([]rbacv1.PolicyRule{marker}, rules...)})
	create(f, rbac.ClusterRoleBindings(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: role,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: f.Namespace, Name: name}},
	})
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	f.must(err)

	u := &User{
		Name:       "system:serviceaccount:" + f.Namespace + ":" + name,
		Config:     rest.CopyConfig(f.plane.Config),
		Kubeconfig: f.plane.procs.path(role.Name + ".kubeconfig"),
		f:          f,
	}
	u.Config.BearerToken = token.Status.Token
	u.Client, err = newClient(u.Config)
	f.must(err)
	f.must(writeKubeconfig(u.Kubeconfig, u.Config))
	f.Eventually("the rules of "+name+" hold", func() bool {
		return create(f, f.Client.AuthorizationV1().SubjectAccessReviews(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               u.Name,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Group: prefix, Resource: "markers", Verb: "get"},
			},
		}).Status.Allowed
	})
	return u
}

// Requests returns every request that the user has made, in order of arrival.
func (u *User) Requests() []Request {
	u.f.t.Helper()
	log, err := os.ReadFile(u.f.plane.procs.path(auditLog))
	u.f.must(err)
	var requests []Request
	index := map[string]int{} // a request is logged once for each of its stages
	mine := fmt.Appendf(nil, `"username":%q`, u.Name)
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, mine) {
			continue
		}
		var e struct {
			AuditID, Verb, RequestURI string
			RequestReceivedTimestamp  time.Time
			ObjectRef                 struct{ Resource, Subresource, Namespace, Name string }
			ResponseStatus            struct{ Code int }
		}
		u.f.must(json.Unmarshal(line, &e))
		if _, seen := index[e.AuditID]; !seen {
			index[e.AuditID] = len(requests)
			requests = append(requests, Request{})
		}
		requests[index[e.AuditID]] = Request{
			Time: e.RequestReceivedTimestamp, Verb: e.Verb, URI: e.RequestURI, Code: e.ResponseStatus.Code,
			Resource:  strings.TrimSuffix(e.ObjectRef.Resource+"/"+e.ObjectRef.Subresource, "/"),
			Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name,
		}
	}
	return requests
}

// Count returns how many of the user's requests had this verb and resource.
func (u *User) Count(verb, resource string) int {
	u.f.t.Helper()
	n := 0
	for _, r := range u.Requests() {
		if r.Verb == verb && r.Resource == resource {
			n++
		}
	}
	return n
}

func writeKubeconfig(path string, config *rest.Config) error {
	const name = "test"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
