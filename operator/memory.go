package main

import (
	"log/slog"
	"os"
	"runtime/debug"
	"strconv"
)

// heapPercent is the Go runtime's share of a task's memory. The rest is for the program's code, and for the collector's lag.
const heapPercent = 70

// limitMemory makes the garbage collector work harder, rather than let the kernel kill the task.
func limitMemory(log *slog.Logger) {
	if limit, limited := memoryLimit(os.Getenv); limited {
		debug.SetMemoryLimit(limit)
		log.Debug("Took the memory limit from the task's", "bytes", limit)
	}
}

// memoryLimit derives the runtime's limit from the one that Nomad gives the task. A GOMEMLIMIT that the user has set comes first.
func memoryLimit(getenv func(string) string) (bytes int64, limited bool) {
	if getenv("GOMEMLIMIT") != "" {
		return 0, false
	}
	// A task that has memory_max is killed at that size, and its memory is then only a reservation.
	for _, name := range []string{"NOMAD_MEMORY_MAX_LIMIT", "NOMAD_MEMORY_LIMIT"} {
		switch mebibytes, err := strconv.ParseInt(getenv(name), 10, 32); {
		case err == nil && mebibytes > 0:
			return mebibytes << 20 * heapPercent / 100, true
		case mebibytes < 0:
			return 0, false // It may grow without limit.
		}
	}
	return 0, false
}
