package inspect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	nomadapi "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/workload"
)

const jobForms = "give the JSON of `nomad job inspect JOB` or `nomad job run -output FILE`"

// readJob reads a job, bare or under "Job", and fills in what Nomad would.
func readJob(cmd *cobra.Command, path string) (workload.Job, error) {
	data, err := offline.ReadFile(cmd, path)
	if err != nil {
		return workload.Job{}, err
	}
	job, err := parseJob(data)
	if err != nil {
		return job, fmt.Errorf("%s: %w", path, err)
	}
	return job, nil
}

func parseJob(data []byte) (workload.Job, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return workload.Job{}, err
	}
	if !utf8.Valid(data) {
		return workload.Job{}, errors.New("it is not UTF-8: save it as that")
	}
	var file struct {
		workload.Job
		Wrapped *workload.Job `json:"Job"`
	}
	line := func(offset int64) int { return 1 + bytes.Count(data[:max(0, offset-1)], []byte("\n")) }
	err = json.Unmarshal(data, &file)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return workload.Job{}, fmt.Errorf("line %d: %w; %s", line(syntax.Offset), err, jobForms)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return workload.Job{}, fmt.Errorf("line %d: %s cannot be of type %s; %s", line(wrong.Offset), cmp.Or(wrong.Field, "a job"), wrong.Value, jobForms)
	}
	job := *cmp.Or(file.Wrapped, &file.Job)
	if job.ID == "" || len(job.TaskGroups) == 0 {
		return job, errors.New("it has no job with an ID and TaskGroups; " + jobForms)
	}
	job.Namespace = cmp.Or(job.Namespace, os.Getenv("NOMAD_NAMESPACE"), nomadapi.DefaultNamespace)
	return job, nil
}

// labelFlags adds the operator's flags that shape labels, and returns their reader.
func labelFlags(cmd *cobra.Command) func() (workload.Options, error) {
	patterns := cmd.Flags().StringSlice("labels", nil, "as on the operator: patterns of the meta that counts for identity")
	file := cmd.Flags().String("label-prefix-file", "", "as on the operator: Cilium's file of such patterns")
	share := cmd.Flags().Bool("share-run-identity", false, "as on the operator: all runs of a job have one identity")
	services := cmd.Flags().Bool("services", false, "as on the operator: a workload has a label for each of its services")
	return func() (workload.Options, error) {
		filter, err := workload.NewFilter(*patterns, *file)
		if err != nil {
			return workload.Options{}, cli.Usagef("%w", err)
		}
		return workload.Options{Filter: filter, ShareRuns: *share, Services: *services}, nil
	}
}
