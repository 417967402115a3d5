package agent

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
)

// flags lists all the agent's settings as "name:value". It decodes no further, since the answer goes on with every rule.
func (c *Client) flags(ctx context.Context) (flags []string, err error) {
	err = c.do(ctx, http.MethodGet, "/debuginfo", nil, func(r io.Reader) error {
		decoder := json.NewDecoder(r)
		if _, err := decoder.Token(); err != nil {
			return err
		}
		for decoder.More() {
			name, err := decoder.Token()
			if err != nil {
				return err
			}
			if name == "environment-variables" {
				return decoder.Decode(&flags)
			}
			if err := decoder.Decode(new(json.RawMessage)); err != nil {
				return err
			}
		}
		return nil
	})
	return flags, err
}
