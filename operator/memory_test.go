package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMemoryLimitFollowsTheTask(t *testing.T) {
	for name, c := range map[string]struct {
		env       map[string]string
		mebibytes int64
	}{
		"outside Nomad":   {nil, 0},
		"memory":          {map[string]string{"NOMAD_MEMORY_LIMIT": "200"}, 140},
		"memory_max":      {map[string]string{"NOMAD_MEMORY_LIMIT": "200", "NOMAD_MEMORY_MAX_LIMIT": "1000"}, 700},
		"no memory_max":   {map[string]string{"NOMAD_MEMORY_LIMIT": "200", "NOMAD_MEMORY_MAX_LIMIT": "0"}, 140},
		"unbounded":       {map[string]string{"NOMAD_MEMORY_LIMIT": "200", "NOMAD_MEMORY_MAX_LIMIT": "-1"}, 0},
		"the user's wins": {map[string]string{"NOMAD_MEMORY_LIMIT": "200", "GOMEMLIMIT": "off"}, 0},
		"no number":       {map[string]string{"NOMAD_MEMORY_LIMIT": "much"}, 0},
	} {
		bytes, limited := memoryLimit(func(name string) string { return c.env[name] })
		assert.Equal(t, c.mebibytes<<20, bytes, name)
		assert.Equal(t, c.mebibytes > 0, limited, name)
	}
}
