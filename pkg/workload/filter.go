package workload

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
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

// Dropped returns a function that says whether the filters keep a selector's key, "source:key", from every
// workload. The operator's applies to meta, and the agent's to all labels. The function is not safe for concurrent use.
func Dropped(operators, agents *Filter) func(key string) bool {
	known := map[string]bool{}
	return func(full string) bool {
		dropped, asked := known[full]
		if asked {
			return dropped
		}
		switch source, key, _ := strings.Cut(full, ":"); {
		case slices.Contains([]string{KeyJob, KeyParentJob, KeyNamespace, KeyGroup}, key), source == SourceNetreap && key == KeyPolicy, source == SourceNetreap && strings.HasPrefix(key, KeyServicePrefix):
			dropped = (source == SourceNetreap || source == labels.LabelSourceAny) && !agents.keeps(SourceNetreap, key)
		case source == SourceMeta, source == labels.LabelSourceAny && !IsReservedKey(key):
			dropped = !operators.keeps(SourceMeta, key) || !agents.keeps(SourceMeta, key)
		}
		known[full] = dropped
		return dropped
	}
}

func (f *Filter) keeps(source, key string) bool {
	if f == nil {
		return true
	}
	loaded.Lock()
	defer loaded.Unlock()
	if f.load() != nil {
		// The file has gone since NewFilter. The agent still applies its own filter.
		return true
	}
	kept, _ := labelsfilter.Filter(labels.Labels{key: {Source: source, Key: key}})
	return len(kept) > 0
}
