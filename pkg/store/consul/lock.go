package consul

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/consul/api"
)

// LockAsAgent uses Consul's own lock recipe on path+".lock", as cilium-agent 1.15 does.
func (c *consul) LockAsAgent(ctx context.Context, path string) (func(), error) {
	action := fmt.Sprintf("locking %q", path)
	// The recipe looks at ctx only between waits.
	lock, err := c.client.LockOpts(&api.LockOptions{Key: path + ".lock", LockWaitTime: 250 * time.Millisecond})
	if err != nil {
		return nil, c.explain(action, err)
	}
	held, err := lock.Lock(ctx.Done())
	if err == nil && held == nil {
		err = ctx.Err()
	}
	if err != nil {
		return nil, c.explain(action, err)
	}
	return func() {
		err := lock.Unlock()
		if err == nil {
			err = lock.Destroy()
		}
		if err != nil && !errors.Is(err, api.ErrLockInUse) {
			c.log.Warn("A lock in Consul was not released", "path", path, "error", err)
		}
	}, nil
}
