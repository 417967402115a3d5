package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"github.com/netreap/netreap/pkg/grant"
)

// config is the plugin's part of its entry in the conflist. The rest is cilium-cni's.
type config struct {
	// socket is the operator's. The plugin keeps its own files beside it.
	socket string
	// wait bounds the wait for the labels, and then the wait for their identity.
	wait time.Duration
	// mustLabel fails a set-up that would otherwise go on as reserved:init.
	mustLabel bool
	// dnsFile exists if tasks are to get netreap's resolver.
	dnsFile string
}

func parseConfig(text []byte) (config, error) {
	entry := struct {
		Socket string `json:"operator-socket"`
		Wait   string `json:"identity-wait"`
		Else   string `json:"without-identity"`
		DNS    string `json:"dns-file"`
	}{grant.DefaultSocket, "10s", "init", grant.DefaultDNSFile}
	if err := json.Unmarshal(text, &entry); err != nil {
		return config{}, err
	}
	wait, err := time.ParseDuration(entry.Wait)
	switch {
	case err != nil || wait < 0 || wait > grant.LongestWait:
		return config{}, fmt.Errorf(`"identity-wait" is %q: give a duration of up to %s, such as "10s"`, entry.Wait, grant.LongestWait)
	case entry.Else != "init" && entry.Else != "fail":
		return config{}, fmt.Errorf(`"without-identity" is %q: give "init" or "fail"`, entry.Else)
	case !filepath.IsAbs(entry.Socket):
		return config{}, fmt.Errorf(`"operator-socket" is %q: give the absolute path of the operator's --cni-socket`, entry.Socket)
	}
	return config{socket: entry.Socket, wait: wait, mustLabel: entry.Else == "fail", dnsFile: entry.DNS}, nil
}

func (c config) dir() string { return filepath.Dir(c.socket) }
