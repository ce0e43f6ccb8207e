package drain

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// FixKind is an open set.
type FixKind string

// These have no command.
const (
	// FixRepair means that someone has to look at the object, the root of the chain.
	FixRepair FixKind = "Repair"
	// FixWait means that the cause ends by itself.
	FixWait FixKind = "Wait"
	// FixAskOperator means that the change is up to the operator of the object,
	// which may make it unasked.
	FixAskOperator FixKind = "AskOperator"
	// FixMoveLeader means that another replica has to take over the pod's role.
	FixMoveLeader FixKind = "MoveLeader"
	// FixAddCapacity means that the pod needs a node that fits it.
	FixAddCapacity FixKind = "AddCapacity"
	// FixChangePolicy means that the drain's policy has to treat the pod otherwise.
	FixChangePolicy FixKind = "ChangePolicy"
	// FixSurge means that a policy with surge would start replacements for the budget's pods first.
	FixSurge FixKind = "Surge"
	// FixGrantPermission means that the drain's identity may not remove the pod.
	FixGrantPermission FixKind = "GrantPermission"
	// FixLiftAdmission means that a webhook or an admission policy has to let the pod go.
	FixLiftAdmission FixKind = "LiftAdmission"
)

// Each of these is one command on the object.
const (
	// FixScaleUp gives a workload enough replicas for its budget to open.
	FixScaleUp FixKind = "ScaleUp"
	// FixRelaxBudget gives a budget a limit that lets the pods go.
	FixRelaxBudget FixKind = "RelaxBudget"
	// FixAllowUnhealthy lets a budget's pods go while they are not Ready.
	FixAllowUnhealthy FixKind = "AllowUnhealthy"
	// FixDeleteBudget removes one of two budgets with the same selector.
	FixDeleteBudget FixKind = "DeleteBudget"
	// FixDeletePod deletes a pod that no budget selects.
	FixDeletePod FixKind = "DeletePod"
	// FixShortenGrace ends a terminating pod's grace period.
	FixShortenGrace FixKind = "ShortenGrace"
	// FixRemoveGates lets a gated pod be scheduled.
	FixRemoveGates FixKind = "RemoveGates"
	// FixUncordon opens another node.
	FixUncordon FixKind = "Uncordon"
	// FixOutOfService has Kubernetes clear a dead node of its pods and volumes.
	FixOutOfService FixKind = "OutOfService"
)

// Fix is one way to lift a Blocker, for programs. A drain never applies one.
type Fix struct {
	Kind FixKind `json:"kind"`
	// Object is what to act on, or to wait for.
	Object Ref `json:"object"`
	// Patch, if set, is the JSON merge patch of Object that makes the change.
	Patch string `json:"patch,omitempty"`
	// Command, if set, is a kubectl line that makes the change, quoted for a POSIX shell.
	Command string `json:"command,omitempty"`
	// Caution is what to make sure of first, or what the change costs.
	Caution string `json:"caution,omitempty"`
}

// remedy sets both forms of a blocker's remedy.
func (b *Blocker) remedy(text string, fixes ...Fix) { b.Remedy, b.Fixes = text, fixes }

func patchFix(kind FixKind, object Ref, patch, caution string) Fix {
	return Fix{kind, object, patch, kubectl("patch", object, "--type=merge", "-p", patch), caution}
}

func commandFix(kind FixKind, object Ref, caution, verb string, args ...string) Fix {
	return Fix{Kind: kind, Object: object, Command: kubectl(verb, object, args...), Caution: caution}
}

// kubectl returns no line for a name that would pass for a flag, or that a terminal cannot show.
func kubectl(verb string, object Ref, args ...string) string {
	unprintable := func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }
	if strings.HasPrefix(object.Name, "-") || strings.ContainsFunc(object.path(), unprintable) {
		return ""
	}
	words := []string{"kubectl"}
	if object.Namespace != "" {
		words = append(words, "-n", object.Namespace)
	}
	// Of the verbs in use, only uncordon takes no kind.
	if words = append(words, verb); verb != "uncordon" {
		words = append(words, strings.ToLower(string(object.Kind)))
	}
	words = slices.Concat(words, []string{object.Name}, args)
	for i, word := range words {
		words[i] = shellQuote(word)
	}
	return strings.Join(words, " ")
}

func shellQuote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:="
	// zsh expands a word that begins with an equals sign.
	if word != "" && word[0] != '=' && strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// deletion offers to delete a pod only if that is known to bypass no budget, and never a provider.
func (in *inquiry) deletion(pod *resident, caution string) []Fix {
	if budgets, read := in.snapshot.Budgets(pod.obj); !read || len(budgets) > 0 || pod.terminating || len(pod.services) > 0 {
		return nil
	}
	return []Fix{commandFix(FixDeletePod, pod.ref, caution, "delete", "--wait=false")}
}
