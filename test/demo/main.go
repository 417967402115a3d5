// Command demo shows netreap's main job: a request passes, a policy is stored,
// and the same request is refused.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/netreap/netreap/pkg/keys"
)

const policy = `[{
  "endpointSelector": {"matchLabels": {"netreap:nomad.job_id": "ledger"}},
  "ingress": [{"fromEndpoints": [{"matchLabels": {"netreap:nomad.job_id": "shop"}}]}]
}]`

// stage is a cluster with the operator running.
type stage interface {
	// run starts a job, and returns its endpoint's labels once it has them.
	run(ctx context.Context, job string) ([]string, error)
	put(ctx context.Context, key, value string) error
	reaches(from, to string) (bool, error)
	close() error
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo(ctx)
	stop()
	if err != nil {
		log.Fatal("demo: ", err)
	}
}

func demo(ctx context.Context) error {
	s, err := realStage(ctx)
	if err != nil && ctx.Err() == nil {
		fmt.Printf("The lab cannot run here: %v\n\n", err)
		fmt.Println("SIMULATED NODE: netreap and etcd are real, but the agent and Nomad are stand-ins.")
		fmt.Println("No packets are sent and no name is looked up; Cilium's policy engine judges the files that netreap wrote.")
		s, err = simulatedStage()
	}
	if err != nil {
		return err
	}
	return errors.Join(play(ctx, s), s.close())
}

func play(ctx context.Context, s stage) error {
	fmt.Println("\n1. Three jobs start, and netreap gives each its identity.")
	for _, job := range []string{"ledger", "shop", "stranger"} {
		labels, err := s.run(ctx, job)
		if err != nil {
			return err
		}
		fmt.Printf("   %-8s  %s\n", job, strings.Join(labels, " "))
	}
	fmt.Println("\n2. With no policy, everyone reaches the ledger.")
	if err := errors.Join(show(ctx, s, "shop", true), show(ctx, s, "stranger", true)); err != nil {
		return err
	}
	key := keys.Folder(keys.Policies) + "ledger"
	fmt.Printf("\n3. A policy is put in etcd at %s:\n%s\n", key, policy)
	if err := s.put(ctx, key, policy); err != nil {
		return err
	}
	fmt.Println("\n4. The same requests again.")
	return errors.Join(show(ctx, s, "stranger", false), show(ctx, s, "shop", true))
}

// show waits for a verdict, and fails if it does not come.
func show(ctx context.Context, s stage, from string, want bool) error {
	words := map[bool]string{true: "passes", false: "is refused"}
	return await(ctx, func() error {
		got, err := s.reaches(from, "ledger")
		if err != nil || got != want {
			return errors.Join(fmt.Errorf("%s -> ledger %s", from, words[got]), err)
		}
		fmt.Printf("   %-8s -> ledger  %s\n", from, words[got])
		return nil
	})
}

func await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		if err := check(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}
