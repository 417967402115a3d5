package health

import (
	"cmp"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/cilium/hive/cell"
)

// errNoCause stands in for a nil error, on which Cilium's reporter panics.
var errNoCause = errors.New("")

// scope reports to Cilium's provider under the names that the metrics and the API use.
type scope struct {
	board *Board
	name  string
}

// reporter passes the whole name as the module's. Cilium closes every row whose
// ID starts with the closed one's, and only a module's ID ends in a dot: as a
// component, "policy" would take "policy-sources" with it.
func (s scope) reporter() cell.Health {
	return s.board.provider.ForModule(cell.FullModuleID{s.name})
}

func (s scope) OK(message string) {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	s.remember(true)
	s.reporter().OK(message)
}

func (s scope) Degraded(reason string, err error) {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	s.remember(false)
	s.reporter().Degraded(reason, cmp.Or(err, errNoCause))
}

func (s scope) remember(ok bool) {
	past, known := s.board.histories[s.name]
	if !known || past.ok != ok {
		past.ok, past.since = ok, time.Now()
	}
	if !ok {
		past.failures++
	}
	s.board.histories[s.name] = past
}

// Stopped closes the scope. Cilium would keep its row, and refuse the reports of a job that starts again.
func (s scope) Stopped(string) { s.Close() }

// Close removes the scope's status, and those of the scopes within it.
func (s scope) Close() {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	maps.DeleteFunc(s.board.histories, func(name string, _ history) bool { return strings.HasPrefix(name+".", s.name+".") })
	s.reporter().Close()
}

func (s scope) NewScope(name string) cell.Health {
	return scope{board: s.board, name: s.name + "." + strings.TrimPrefix(name, "job-")}
}
