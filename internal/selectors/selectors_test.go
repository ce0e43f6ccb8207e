package selectors_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/drainkit/drainkit/internal/selectors"
)

func parse(t *testing.T, text string) labels.Selector {
	selector, err := labels.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return selector
}

func TestTheIndexAgreesWithAScan(t *testing.T) {
	forms := []string{"K=V", "K in (V,v0)", "K", "!K", "K!=V", "K notin (V,v1)", "K notin (V)"}
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		all := []labels.Selector{labels.Nothing()}
		for range rng.IntN(400) {
			var parts []string
			for range rng.IntN(4) {
				parts = append(parts, strings.NewReplacer("K", fmt.Sprint("k", rng.IntN(3)), "V", fmt.Sprint("v", rng.IntN(3))).Replace(forms[rng.IntN(len(forms))]))
			}
			all = append(all, parse(t, strings.Join(parts, ",")))
		}
		ix := selectors.New(all)
		for range 20 {
			set, limit := labels.Set{}, 1<<rng.IntN(10)
			for range rng.IntN(4) {
				set[fmt.Sprint("k", rng.IntN(3))] = fmt.Sprint("v", rng.IntN(3))
			}
			var want []int
			for i, selector := range all {
				if len(want) < limit && selector.Matches(set) {
					want = append(want, i)
				}
			}
			if got := ix.Matching(set, limit); !slices.Equal(got, want) {
				t.Fatalf("seed %d, %v: got %v, want %v", seed, set, got, want)
			}
		}
	}
}

type counting struct {
	labels.Selector
	asked *int
}

func (c counting) Matches(l labels.Labels) bool {
	*c.asked++
	return c.Selector.Matches(l)
}

func TestFewSelectorsAreAsked(t *testing.T) {
	for _, form := range []string{"", "app=N", "app notin (N)", "tier notin (a,b,N)", "!app", "!N", "!app,!N", "tier=b,app notin (N)", "tier=b,app notin (7,N)"} {
		asked := 0
		var all []labels.Selector
		for i := range 1000 {
			all = append(all, counting{parse(t, strings.ReplaceAll(form, "N", fmt.Sprint(i))), &asked})
		}
		if selectors.New(all).Matching(labels.Set{"app": "7", "tier": "b"}, 5); asked > 2*selectors.IndexAbove {
			t.Errorf("%q: asked %d selectors", form, asked)
		}
	}
}
