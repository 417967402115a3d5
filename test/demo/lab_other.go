//go:build !linux

package main

import (
	"context"
	"errors"
)

func realStage(context.Context) (stage, error) { return nil, errors.New("it needs Linux") }
