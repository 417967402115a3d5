package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/api"
	"github.com/netreap/netreap/operator/cli"
)

var errNoOperator = errors.New("no operator answers")

// adviseIfAbsent adds the remedy to errNoOperator.
func adviseIfAbsent(err error) error {
	if errors.Is(err, errNoOperator) {
		return fmt.Errorf("%w\nStart it, set --api-address, or run `netreap doctor`", err)
	}
	return err
}

// ask reads from the API of the operator at --api-address.
func ask[T any](ctx context.Context, flags *pflag.FlagSet, path string) (answer T, err error) {
	address, tokenFile := flags.Lookup("api-address").Value.String(), flags.Lookup("api-token-file").Value.String()
	if address == "" || address == "off" {
		return answer, fmt.Errorf("%w: --api-address is off", errNoOperator)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return answer, cli.Usagef("--api-address %q: use HOST:PORT", address)
	}
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return answer, cli.Usagef("--api-address %q: use HOST:PORT", address)
	}
	if tokenFile != "" {
		token, err := api.ReadToken(tokenFile)
		if err != nil {
			return answer, cli.Usagef("%w", err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A transport of its own keeps the token away from HTTP_PROXY.
	client := http.Client{Timeout: 150 * time.Second, Transport: &http.Transport{DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext}}
	defer client.CloseIdleConnections()
	response, err := client.Do(request)
	if err != nil {
		return answer, fmt.Errorf("%w at %s: %w", errNoOperator, address, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return answer, fmt.Errorf("the operator at %s says %s: %s", address, response.Status, strings.TrimSpace(string(reason)))
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("%s is not netreap's API; check --api-address: %w", address, err)
	}
	return answer, nil
}
