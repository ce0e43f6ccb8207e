package csi_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/drainkit/drainkit/csi"
)

const (
	register = "--kubelet-registration-path="
	plugins  = "/var/lib/kubelet/plugins/"
	socket   = plugins + disk + "/csi.sock"
)

func env(pairs ...string) option {
	return func(p *corev1.Pod) {
		for _, pair := range pairs {
			name, value, literal := strings.Cut(pair, "=")
			v := corev1.EnvVar{Name: name, Value: value}
			if !literal {
				v.ValueFrom = &corev1.EnvVarSource{}
			}
			p.Spec.Containers[0].Env = append(p.Spec.Containers[0].Env, v)
		}
	}
}

func propagates(p *corev1.Pod) {
	p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{MountPropagation: ptr.To(corev1.MountPropagationBidirectional)}}
}

func asSidecar(p *corev1.Pod) {
	p.Spec.InitContainers, p.Spec.Containers = p.Spec.Containers, []corev1.Container{{}}
}

// served shows a node plugin as its driver, and marks a guess with "?".
func served(services []csi.Service) string {
	var parts []string
	for _, s := range services {
		part := strings.TrimPrefix(string(s.Role)+"="+s.Driver, "NodePlugin=")
		if s.Guessed {
			part += "?"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

func TestServes(t *testing.T) {
	registry := hostPath("/var/lib/kubelet/plugins_registry/")
	for name, tc := range map[string]struct {
		options []option
		want    string
	}{
		"literal path":        {[]option{args(register + socket)}, disk},
		"pending, no owner":   {[]option{args(register + socket), bare, unscheduled}, disk},
		"separate value":      {[]option{args("-kubelet-registration-path", socket)}, disk},
		"shell command":       {[]option{args("sh", "-c", `exec registrar `+register+`"`+socket+`" -v 2`)}, disk},
		"variable":            {[]option{args(register + "$(SOCK)"), env("SOCK=" + socket)}, disk},
		"nested variables":    {[]option{args(register + "$(SOCK)"), env("NAME="+disk, "SOCK="+plugins+"$(NAME)/csi.sock")}, disk},
		"unknown root":        {[]option{args(register + "$(ROOT)/plugins/" + disk + "/csi.sock"), env("ROOT")}, disk},
		"escaped variable":    {[]option{args(register + "$$(SOCK)"), env("SOCK=" + socket)}, "$(SOCK)?"},
		"variable not known":  {[]option{args(register + "$(SOCK)"), env("SOCK")}, "$(SOCK)?"},
		"host path decides":   {[]option{args(register + "$(SOCK)"), env("SOCK"), hostPath(plugins + disk), registry}, disk},
		"sidecar registrar":   {[]option{args(register + socket), asSidecar}, disk},
		"windows":             {[]option{args(register + `C:\\var\\lib\\kubelet\\plugins\\` + disk + `\\csi.sock`)}, disk},
		"outside plugins":     {[]option{args(register + "/var/lib/kubelet/csi-plugins/" + disk + "/csi.sock")}, disk},
		"socket as the name":  {[]option{args(register + plugins + disk + ".sock")}, disk},
		"two drivers":         {[]option{args(register+plugins+share+"/s", register+socket, "--drivername="+share)}, disk + " " + share},
		"nickname with flag":  {[]option{args(register+plugins+"nick/csi.sock", "--drivername="+disk)}, disk},
		"nickname alone":      {[]option{args(register + plugins + "nick/csi.sock")}, "nick?"},
		"nickname declared":   {[]option{args(register + plugins + "nick/csi.sock"), annotated(csi.ServesAnnotation, "NodePlugin="+disk)}, disk},
		"secrets store":       {[]option{args(register + plugins + "csi-secrets-store/csi.sock")}, "secrets-store.csi.k8s.io"},
		"nfs":                 {[]option{args(register + plugins + "csi-nfsplugin/csi.sock")}, "nfs.csi.k8s.io"},
		"registers itself":    {[]option{hostPath(plugins + disk + "/"), hostPath(plugins + "kubernetes.io/csi"), registry}, disk},
		"publishes mounts":    {[]option{hostPath(plugins + disk), propagates}, disk},
		"client of a socket":  {[]option{hostPath(plugins + disk)}, ""},
		"backup agent":        {[]option{hostPath(plugins), hostPath("/var/lib/kubelet/pods"), propagates}, ""},
		"other plugins":       {[]option{hostPath("/opt/app/plugins/a.b"), propagates}, ""},
		"controller":          {[]option{args("--drivername=" + disk)}, ""},
		"flag without value":  {[]option{args("--kubelet-registration-path")}, ""},
		"annotation":          {[]option{annotated(csi.ServesAnnotation, "StorageServer="+share+", Controller = "+disk+",")}, "Controller=" + disk + " StorageServer=" + share},
		"misspelt annotation": {[]option{annotated(csi.ServesAnnotation, "controler="+disk)}, "Controller=" + disk},
		"said twice":          {[]option{args(register + socket), annotated(csi.ServesAnnotation, "NodePlugin="+disk)}, disk},
	} {
		if got := served(csi.Providers{}.Serves(pod("p", "", tc.options...))); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestServesUnderAnyKubeletRoot(t *testing.T) {
	for _, root := range []string{"/var/lib/rancher/k3s/agent/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet", "/data/k8s"} {
		for _, p := range []*corev1.Pod{
			pod("registrar", "", args(register+root+"/plugins/"+disk+"/csi.sock")),
			pod("host-paths", "", hostPath(root+"/plugins/"+disk), hostPath(root+"/plugins_registry")),
		} {
			if got := served(csi.Providers{}.Serves(p)); got != disk {
				t.Errorf("%s under %s: got %q", p.Name, root, got)
			}
		}
	}
}

func TestDoublingVariablesStayBounded(t *testing.T) {
	pairs := []string{"V0=x"}
	for i := range 100 {
		pairs = append(pairs, fmt.Sprintf("V%d=$(V%d)$(V%[2]d)", i+1, i))
	}
	if got := served(csi.Providers{}.Serves(pod("p", "", args("$(V100)", register+socket), env(pairs...)))); got != disk {
		t.Errorf("got %q", got)
	}
}

func TestDeclarations(t *testing.T) {
	ceph := labels.SelectorFromSet(labels.Set{"app": "ceph"})
	providers := csi.Providers{Declared: []csi.Declaration{
		{Selector: ceph, Service: csi.Service{Driver: disk, Role: csi.StorageServer}},
		{Namespace: "default", Selector: ceph, Service: csi.Service{Driver: disk, Role: csi.Controller}},
		{Namespace: "other", Selector: ceph, Service: csi.Service{Driver: share, Role: csi.Controller}},
	}}
	if err := providers.Validate(); err != nil {
		t.Fatal(err)
	}
	providers.Declared = append(providers.Declared, csi.Declaration{Service: csi.Service{Driver: share, Role: "Boss"}})
	if err := providers.Validate(); err == nil || !strings.Contains(err.Error(), "3: no selector") || !strings.Contains(err.Error(), `"Boss"`) {
		t.Errorf("Validate = %v", err)
	}
	if got, want := served(providers.Serves(pod("p", "", app("ceph")))), "Controller="+disk+" StorageServer="+disk; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := providers.Serves(pod("p", "", app("web"))); got != nil {
		t.Errorf("an unselected pod serves %v", got)
	}
}

func TestParseServicesNamesTheBadPair(t *testing.T) {
	for _, bad := range []string{disk, "Boss=" + disk, "Controller=", "Controller=a;NodePlugin=b"} {
		services, err := csi.ParseServices("NodePlugin=" + share + "," + bad)
		if err == nil || !strings.Contains(err.Error(), bad) || len(services) == 0 || services[0].Driver != share {
			t.Errorf("%q: got %v, %v", bad, services, err)
		}
	}
}

func TestCovers(t *testing.T) {
	named, guessed := csi.Service{Driver: disk}, csi.Service{Driver: "nick", Guessed: true}
	for _, tc := range []struct {
		use            csi.Use
		named, guessed bool
	}{
		{csi.Use{Driver: disk}, true, true},
		{csi.Use{Driver: share}, false, true},
		{csi.Use{Unknown: true}, true, true},
		{csi.Use{PersistentVolume: "nfs"}, false, false},
	} {
		if named.Covers(tc.use) != tc.named || guessed.Covers(tc.use) != tc.guessed {
			t.Errorf("wrong for %+v", tc.use)
		}
	}
}
