package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/netreap/netreap/pkg/workload"
	"github.com/netreap/netreap/test/lab"
)

// onLab is the stage with real agents and real packets.
type onLab struct {
	lab    *lab.Lab
	allocs map[string]lab.Alloc
}

func realStage(ctx context.Context) (stage, error) {
	l, err := lab.Up(ctx, lab.Options{Log: os.Stderr})
	if err != nil {
		return nil, err
	}
	if err := l.RunOperator(ctx, "--services"); err != nil {
		return nil, errors.Join(err, l.Down())
	}
	fmt.Println("THE LAB: two nodes with real Cilium and Nomad, netreap as a system job, and real packets.")
	fmt.Println("Each request looks up the name ledger.default.service.nomad, and goes to the service's address.")
	return onLab{lab: l, allocs: map[string]lab.Alloc{}}, nil
}

func (s onLab) run(ctx context.Context, job string) (labels []string, err error) {
	// The first job has a node to itself, so requests to it cross the network.
	node := s.lab.Nodes[min(len(s.allocs), 1)]
	allocs, err := s.lab.RunJob(ctx, lab.Job{ID: job, Node: node, Service: job})
	if err != nil {
		return nil, err
	}
	s.allocs[job] = allocs[0]
	err = await(ctx, func() error {
		endpoint, err := allocs[0].Endpoint(ctx)
		if labels = endpoint.Labels; slices.Contains(labels, workload.LabelInit) {
			return errors.New(job + " has no labels")
		}
		return err
	})
	return labels, err
}

func (s onLab) put(ctx context.Context, key, value string) error {
	_, err := s.lab.Etcd.Put(ctx, key, value)
	return err
}

func (s onLab) reaches(from, to string) (bool, error) {
	address, err := s.allocs[from].LookUp(to + ".default.service.nomad")
	if err == nil {
		err = s.allocs[from].Probe(netip.AddrPortFrom(address, lab.Ports[0]))
	}
	if errors.Is(err, lab.ErrDropped) {
		return false, nil
	}
	return err == nil, err
}

func (s onLab) close() error { return s.lab.Down() }
