//go:build !linux

package main

import "errors"

func linkMissing(string, string) (bool, error) { return false, errors.ErrUnsupported }
