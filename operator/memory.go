package main

import (
	"log/slog"
	"os"
	"runtime/debug"
	"strconv"
)

// heapPercent of a task's memory goes to the Go runtime. The rest is for the program's own code, and for the collector's lag.
const heapPercent = 70

// limitMemory makes the garbage collector work harder, rather than let the kernel kill the task.
func limitMemory(log *slog.Logger) {
	if limit, limited := memoryLimit(os.Getenv); limited {
		debug.SetMemoryLimit(limit)
		log.Debug("Took the memory limit from the task's", "bytes", limit)
	}
}

// memoryLimit follows what Nomad tells a task, unless the user has set the runtime's own variable.
func memoryLimit(getenv func(string) string) (bytes int64, limited bool) {
	if getenv("GOMEMLIMIT") != "" {
		return 0, false
	}
	// With memory_max, that is where the task is killed, and memory is only what is reserved for it.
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
