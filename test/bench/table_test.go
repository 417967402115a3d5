//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// samples are repeated measurements, in the unit of their row.
type samples []float64

func (s *samples) add(d time.Duration) { *s = append(*s, d.Seconds()*1000) }

// quantile is by nearest rank.
func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[max(0, int(math.Ceil(q*float64(len(s))))-1)]
}

func (s samples) median() float64 { return s.quantile(0.5) }

func (s samples) p99() samples {
	if len(s) == 0 {
		return nil
	}
	return samples{s.quantile(0.99)}
}

// format gives the median, the range and the count.
func (s samples) format(unit string) string {
	if len(s) == 0 {
		return "-"
	}
	text := strings.TrimSpace(number(s.median()) + " " + unit)
	if len(s) > 1 {
		text += fmt.Sprintf(" (%s to %s, n=%d)", number(slices.Min(s)), number(slices.Max(s)), len(s))
	}
	return text
}

// number keeps three digits, or all those before the point.
func number(v float64) string {
	if math.Abs(v) >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

// The table's sections, in its order.
const (
	sectionTasks = iota
	sectionCold
	sectionChange
	sectionRestart
	sectionAgentRestart
	sectionNomad
	sectionEtcd
	sectionMemory
	sectionScale
	sectionQuestions
	sectionFailover
	sectionServices
	sectionFlows
)

type row struct {
	section                  int
	measure, unit            string
	netreap, floor, baseline samples
	// goals are the targets. A row with none is for information.
	goals []goal
}

// goal is a figure worked out from a row, and the bound on it.
type goal struct {
	result, target string
	met            bool
}

func atMost(value, limit float64, what string) goal {
	return goal{number(value) + what, "at most " + number(limit), value <= limit}
}

func atLeast(value, limit float64, what string) goal {
	return goal{number(value) + what, "at least " + number(limit), value >= limit}
}

func nearFloor(netreap, floor samples, limit float64) goal {
	return atMost(netreap.median()/floor.median(), limit, "× floor")
}

type table struct {
	mu   sync.Mutex
	rows []row
}

// add logs the row too, so that a run that is cut short leaves its figures.
func (tb *table) add(t *testing.T, r row) {
	t.Helper()
	t.Log(r)
	tb.mu.Lock()
	defer tb.mu.Unlock()
	tb.rows = append(tb.rows, r)
}

func (r row) String() string {
	var result, target, met []string
	for _, g := range r.goals {
		result, target = append(result, g.result), append(target, g.target)
		met = append(met, map[bool]string{true: "yes", false: "**no**"}[g.met])
	}
	cells := []string{r.measure, r.netreap.format(r.unit), r.floor.format(r.unit), r.baseline.format(r.unit)}
	for _, list := range [][]string{result, target, met} {
		cells = append(cells, cmp.Or(strings.Join(list, "; "), "-"))
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

// String is Markdown.
func (tb *table) String() string {
	slices.SortStableFunc(tb.rows, func(a, b row) int { return a.section - b.section })
	var text strings.Builder
	text.WriteString("| measure | netreap | floor | baseline | result | target | met |\n|---|---|---|---|---|---|---|\n")
	for _, r := range tb.rows {
		fmt.Fprintln(&text, r)
	}
	return text.String()
}
