package workload

import (
	"fmt"
	"log/slog"
	"sync"

	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/labelsfilter"
)

// Filter is Cilium's --labels and --label-prefix-file, applied to meta.
type Filter struct {
	prefixes []string
	file     string
}

// loaded is the Filter that Cilium holds, in a global of its own.
var loaded struct {
	sync.Mutex
	filter *Filter
}

// NewFilter checks the patterns and the file.
func NewFilter(prefixes []string, file string) (*Filter, error) {
	filter := &Filter{prefixes: prefixes, file: file}
	loaded.Lock()
	defer loaded.Unlock()
	if err := filter.load(); err != nil {
		return nil, fmt.Errorf("--labels %q, --label-prefix-file %q: %w", prefixes, file, err)
	}
	return filter, nil
}

func (f *Filter) load() error {
	if loaded.filter == f {
		return nil
	}
	err := labelsfilter.ParseLabelPrefixCfg(slog.New(slog.DiscardHandler), f.prefixes, nil, f.file)
	if err == nil {
		loaded.filter = f
	}
	return err
}

func (f *Filter) keeps(key string) bool {
	if f == nil {
		return true
	}
	loaded.Lock()
	defer loaded.Unlock()
	if f.load() != nil {
		// The file has gone since NewFilter. The agent still applies its own filter.
		return true
	}
	kept, _ := labelsfilter.Filter(labels.Labels{key: {Source: SourceMeta, Key: key}})
	return len(kept) > 0
}
