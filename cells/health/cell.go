// Package health records how each cell and job says it is doing.
package health

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
)

// Cell provides the Board, and the root of Hive's health scopes.
var Cell = cell.Provide(func() (*Board, cell.Health) {
	board := &Board{statuses: map[string]Status{}}
	return board, scope{board: board}
})

// ForModule is the Hive decorator that gives each module its own scope.
func ForModule(board *Board, id cell.FullModuleID) cell.Health {
	return scope{board: board, name: id.String()}
}

// Status is the last word of one job.
type Status struct {
	Name    string    `json:"name"`
	OK      bool      `json:"ok"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
	// Failures counts its errors since the start.
	Failures uint64 `json:"failures"`
}

// Board holds every Status.
type Board struct {
	mu       sync.Mutex
	statuses map[string]Status
}

// Statuses lists them by name.
func (b *Board) Statuses() []Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.statuses), func(a, b Status) int { return strings.Compare(a.Name, b.Name) })
}

type scope struct {
	board *Board
	name  string
}

func (s scope) set(ok bool, message string) {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	status, known := s.board.statuses[s.name]
	if !known || status.OK != ok {
		status.Since = time.Now()
	}
	if !ok {
		status.Failures++
	}
	status.Name, status.OK, status.Message = s.name, ok, message
	s.board.statuses[s.name] = status
}

func (s scope) OK(message string) { s.set(true, message) }

func (s scope) Degraded(reason string, err error) {
	if err != nil {
		reason += ": " + err.Error()
	}
	s.set(false, reason)
}

func (s scope) Stopped(string) { s.Close() }

func (s scope) Close() {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	delete(s.board.statuses, s.name)
}

func (s scope) NewScope(name string) cell.Health {
	return scope{board: s.board, name: s.name + "." + strings.TrimPrefix(name, "job-")}
}
