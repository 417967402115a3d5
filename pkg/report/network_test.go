package report

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/netreap/netreap/pkg/workload"
)

func TestAJobWithVeryManyPortsCrowdsOutOnlyItself(t *testing.T) {
	with := func(ports int) Allocation {
		return Allocation{Exposure: workload.Exposure{Mapped: make([]workload.MappedPort, ports)}}
	}
	allocations := []Allocation{with(1), with(10_000), with(2)}
	Fit(allocations)
	assert.Equal(t, []Allocation{with(1), {Omitted: true}, with(2)}, allocations)
}
