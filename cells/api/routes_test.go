package api

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/netreap/netreap/pkg/explain/inquiry"
	"github.com/netreap/netreap/pkg/overview"
)

func TestOnlyTheAskersMistakeIsABadRequest(t *testing.T) {
	_, badPort := inquiry.AskPair(t.Context(), overview.Stores{}, "shop/a", "shop/b", "70000")
	for want, err := range map[int]error{http.StatusBadRequest: badPort, http.StatusServiceUnavailable: errors.New("the kvstore is away")} {
		response := httptest.NewRecorder()
		answer(func(*http.Request) (inquiry.Pair, error) { return inquiry.Pair{}, err }).ServeHTTP(response, httptest.NewRequest("GET", "/v1/verdict", nil))
		assert.Equal(t, want, response.Code)
		assert.Equal(t, err.Error()+"\n", response.Body.String())
	}
}
