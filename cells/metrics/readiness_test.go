package metrics

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/report"
)

func TestEveryKindOfFaultFailsReadinessAndNamesNoJob(t *testing.T) {
	sound := httptest.NewRecorder()
	readiness(sound, "", nil)
	require.Equal(t, http.StatusOK, sound.Code)

	for _, kind := range report.FaultKinds() {
		answer := httptest.NewRecorder()
		readiness(answer, "", []report.Fault{{Kind: kind, Subject: "payroll", Cause: "payroll is open", Remedy: "stop payroll"}})
		require.Equal(t, http.StatusServiceUnavailable, answer.Code, kind)
		require.Regexp(t, "^"+string(kind)+`: \w[^;]+; \w`, answer.Body.String(), "a cause and a remedy")
		require.NotContains(t, answer.Body.String(), "payroll")
	}
}
