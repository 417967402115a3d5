package report

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestManyFaultsOfOneKindHideNoOther(t *testing.T) {
	faults := []Fault{{Kind: FaultLockedOut, Subject: "host", Cause: "cause", Remedy: "remedy"}}
	for n := range 3 * MaxFaultsOfAKind {
		faults = append(faults, Fault{Kind: FaultEndpointStuck, Subject: fmt.Sprint("endpoint ", n)})
	}
	n := Node{Error: "disk full"}.WithFaults(faults)
	require.Len(t, n.Faults, MaxFaultsOfAKind+1)
	require.Contains(t, n.Faults, faults[0])
	require.Equal(t, "disk full", n.DeliveryError())
	require.Subset(t, n.Errors(), []string{"host: cause; remedy", "10 more faults do not fit in its report: see its log", "disk full"})
}

func TestAReaderThatKnowsNoFaultsSeesAnError(t *testing.T) {
	n := Node{}.WithFaults([]Fault{{Kind: FaultNotEnforcing, Subject: "agent", Cause: "cause", Remedy: "remedy"}})
	require.Equal(t, "agent: cause; remedy", n.Error)
	require.Empty(t, n.DeliveryError())
}
