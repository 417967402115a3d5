package offline

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode/utf8"

	nomadapi "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/netreap/netreap/pkg/workload"
)

const jobForms = "give a job in HCL, or the JSON of `nomad job inspect JOB`"

// Read reads a job in HCL, or in JSON, bare or under "Job", and fills in what Nomad would.
func (j *Jobs) Read(cmd *cobra.Command, path string) (job workload.Job, err error) {
	data, err := read(cmd, path)
	if err == nil {
		job, err = j.parse(cmd, path, data)
	}
	if err != nil {
		return job, fmt.Errorf("%s: %w", displayName(path), err)
	}
	return job, nil
}

// ReadAll reads files, and the .json, .nomad and .hcl files in folders.
func (j *Jobs) ReadAll(cmd *cobra.Command, paths []string) ([]workload.Job, error) {
	files, err := expandJobs(paths)
	jobs := make([]workload.Job, len(files))
	for i := 0; i < len(files) && err == nil; i++ {
		jobs[i], err = j.Read(cmd, files[i])
	}
	return jobs, err
}

func expandJobs(paths []string) ([]string, error) {
	return expand(paths, ".json, .nomad or .hcl", func(file string) bool { return isHCL(file) || strings.EqualFold(filepath.Ext(file), ".json") })
}

func (j *Jobs) parse(cmd *cobra.Command, path string, data []byte) (workload.Job, error) {
	data, err := asUTF8(data)
	if text := bytes.TrimSpace(data); err == nil && len(text) > 0 && text[0] != '{' && text[0] != '[' && !strings.EqualFold(filepath.Ext(path), ".json") {
		data, err = j.fromHCL(cmd, data)
	}
	if err != nil {
		return workload.Job{}, err
	}
	return parseJob(data)
}

func asUTF8(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err == nil && !utf8.Valid(data) {
		err = errors.New("it is not UTF-8: save it as that")
	}
	return data, err
}

// fromHCL leaves HCL to Nomad's own program, which asks no server for this.
func (j *Jobs) fromHCL(cmd *cobra.Command, text []byte) ([]byte, error) {
	args := []string{"job", "run", "-output"}
	for _, v := range j.vars {
		args = append(args, "-var="+v)
	}
	for _, file := range j.varFiles {
		args = append(args, "-var-file="+file)
	}
	nomad := exec.CommandContext(cmd.Context(), "nomad", append(args, "-")...)
	nomad.Stdin = bytes.NewReader(text)
	out, err := nomad.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("nomad does not take it as a job: %s", strings.Join(strings.Fields(string(failed.Stderr)), " "))
	} else if err != nil {
		return nil, fmt.Errorf("a job in HCL needs the nomad program: %w", err)
	}
	return out, nil
}

func parseJob(data []byte) (workload.Job, error) {
	var file struct {
		workload.Job
		Wrapped *workload.Job `json:"Job"`
	}
	line := func(offset int64) int { return 1 + bytes.Count(data[:max(0, offset-1)], []byte("\n")) }
	err := json.Unmarshal(data, &file)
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
