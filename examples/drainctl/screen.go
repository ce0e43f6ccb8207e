package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

// screen keeps a few live lines below ordinary output. Where out is no
// terminal, it only passes that output on.
type screen struct {
	out io.Writer
	// tall lets the live lines fill the terminal.
	tall bool

	mu sync.Mutex
	// live returns at most rows lines. It is nil unless they are being shown.
	live  func(rows int) []string
	fd    int
	drawn int
	done  chan struct{}
}

// start shows live, and refreshes it each second until stop.
func (s *screen) start(live func(rows int) []string) {
	file, ok := s.out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return
	}
	s.live, s.fd, s.done = live, int(file.Fd()), make(chan struct{})
	go func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-s.done:
				return
			case <-ticker.C:
				s.redraw()
			}
		}
	}()
}

func (s *screen) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live != nil {
		fmt.Fprint(s.out, s.eraser())
		s.live = nil
		close(s.done)
	}
}

func (s *screen) redraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == nil {
		return
	}
	width, height, err := term.GetSize(s.fd)
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	// Auto-wrap is off while drawing, so each line takes one row whatever its characters' widths.
	frame := s.eraser() + "\x1b[?7l"
	rows := min(10, max(2, height/2))
	if s.tall {
		rows = max(2, height-2)
	}
	for _, line := range s.live(rows) {
		if runes := []rune(line); len(runes) > width && width > 3 {
			line = string(runes[:width-3]) + "..."
		}
		frame += line + "\n"
	}
	s.drawn = strings.Count(frame, "\n")
	fmt.Fprint(s.out, frame+"\x1b[?7h")
}

// eraser returns the codes that remove the live lines.
func (s *screen) eraser() (codes string) {
	if s.drawn > 0 {
		codes = fmt.Sprintf("\r\x1b[%dA\x1b[J", s.drawn)
	}
	s.drawn = 0
	return codes
}

// above returns a writer for whole lines. The live ones come back at the next redraw.
func (s *screen) above(w io.Writer) io.Writer { return screenWriter{s, w} }

type screenWriter struct {
	*screen
	to io.Writer
}

func (w screenWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if codes := w.eraser(); codes != "" {
		fmt.Fprint(w.out, codes)
	}
	return w.to.Write(p)
}
