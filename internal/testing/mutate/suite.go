package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/drainkit/drainkit/internal/testing/mutate/mutant"
)

const (
	// properties are the tests that judge generated cases.
	properties = `^TestG\d|^TestGuaranteesChangeNoInput|^TestProperty`
	// neither run in no suite: they compare wording, count what the worlds reach, or are too slow.
	neither = `Catches|TestScenarios|ReachEverything|EverySmallWorld|TestEveryPreset|^Example`
)

var (
	reachedLine = regexp.MustCompile(mutant.Reached + ` (\d+)`)
	digestLine  = regexp.MustCompile(`digest of decisions: \w+`)
)

// suite is the properties of one package, or its other tests.
type suite struct {
	dir, binary string
	property    bool
	// These are from the run with no bug.
	reaches map[int]bool
	digest  string
	took    time.Duration
}

func (s *suite) run(bug int, limit time.Duration) (output []byte, hung bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	args := []string{"-test.failfast", "-test.v", "-test.skip", neither + "|" + properties}
	if s.property {
		args = []string{"-test.failfast", "-test.v", "-test.skip", neither, "-test.run", properties}
	}
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), mutant.Variable+"="+strconv.Itoa(bug), "GOMAXPROCS=1", "GOGC=400")
	output, err = cmd.CombinedOutput()
	return output, ctx.Err() != nil, err
}

// calibrate runs the suite with no bug.
func (s *suite) calibrate() error {
	start := time.Now()
	output, _, err := s.run(0, time.Hour)
	if err != nil {
		return fmt.Errorf("the tests of %s fail with no bug planted: %w\n%s", s.dir, err, output[max(0, len(output)-4000):])
	}
	s.took, s.digest, s.reaches = time.Since(start), string(digestLine.Find(output)), map[int]bool{}
	for _, match := range reachedLine.FindAllSubmatch(output, -1) {
		n, _ := strconv.Atoi(string(match[1])) // It is all digits.
		s.reaches[n] = true
	}
	return nil
}

// fate is what became of one bug.
type fate string

const (
	caught fate = "caught"
	// hangs counts as caught, since the property does not pass.
	hangs       fate = "hangs"
	missed      fate = "MISSED, changes the digest"
	missedUnits fate = "MISSED, fails a unit test"
	harmless    fate = "changes nothing"
)

// try runs the suites that reach a bug, which must be sorted with the properties first.
func try(bug int, suites []*suite) fate {
	result := harmless
	for _, s := range suites {
		if !s.reaches[bug] || !s.property && result != harmless {
			continue
		}
		switch output, hung, err := s.run(bug, 5*s.took+10*time.Second); {
		case err != nil && !s.property:
			return missedUnits
		case hung:
			return hangs
		case err != nil:
			return caught
		case string(digestLine.Find(output)) != s.digest:
			result = missed
		}
	}
	return result
}
