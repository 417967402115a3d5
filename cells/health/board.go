package health

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cilium/cilium/pkg/hive/health/types"
	"github.com/cilium/statedb"
)

// Status is what one job last reported.
type Status struct {
	Name    string    `json:"name"`
	OK      bool      `json:"ok"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
	// Failures counts its errors since the start.
	Failures uint64 `json:"failures"`
}

// Board holds every Status. The zero Board holds none.
type Board struct {
	provider types.Provider
	db       *statedb.DB
	table    statedb.Table[types.Status]

	// mu keeps the histories in step with the table.
	mu        sync.Mutex
	histories map[string]history
}

// history is what Cilium's table forgets whenever a message changes.
type history struct {
	ok       bool
	since    time.Time
	failures uint64
}

func newBoard(provider types.Provider, db *statedb.DB, table statedb.Table[types.Status]) *Board {
	return &Board{provider: provider, db: db, table: table, histories: map[string]history{}}
}

// Statuses lists them by name.
func (b *Board) Statuses() (statuses []Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.table == nil {
		return nil
	}
	for row := range b.table.All(b.db.ReadTxn()) {
		name, message := row.ID.Module.String(), row.Message
		if row.Error != "" {
			message += ": " + row.Error
		}
		past := b.histories[name]
		statuses = append(statuses, Status{Name: name, OK: row.Level == types.LevelOK, Message: message, Since: past.since, Failures: past.failures})
	}
	slices.SortFunc(statuses, func(a, b Status) int { return strings.Compare(a.Name, b.Name) })
	return statuses
}
