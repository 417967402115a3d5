package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/netreap/netreap/pkg/internal/parallel"
)

// RESTGroups splits the array of rules that GET /policy gives by the label that ForREST adds, and takes
// that label off. Rules without it come from another tool, and are returned in others.
func RESTGroups(agentJSON []byte) (named map[string]Rules, others []json.RawMessage, err error) {
	named = map[string]Rules{}
	others, err = ScanREST(bytes.NewReader(agentJSON), func(name string, rule Rule) { named[name] = append(named[name], rule) })
	if err != nil {
		return nil, nil, err
	}
	return named, others, nil
}

// ScanREST is RESTGroups for an array that is too long to hold. It calls named for each rule that has the label, in order.
func ScanREST(agentJSON io.Reader, named func(name string, rule Rule)) (others []json.RawMessage, err error) {
	err = inBatches(agentJSON, func(first int, batch []json.RawMessage) error {
		// Another tool's rule may fail to decode as a Rule. encoding/json still fills in
		// its labels, so the error counts only for netreap's rules.
		rules, errs := make(Rules, len(batch)), make([]error, len(batch))
		parallel.Each(len(batch), func(i int) { errs[i] = json.Unmarshal(batch[i], &rules[i]) })
		for i, rule := range rules {
			at := -1
			for j, label := range rule.Labels {
				if label.Source == nameSource && label.Key == nameKey {
					at = j
				}
			}
			if at < 0 {
				others = append(others, batch[i])
				continue
			}
			if errs[i] != nil {
				return fmt.Errorf("rule %d: %w", first+i, errs[i])
			}
			name := rule.Labels[at].Value
			rule.Labels = slices.Delete(rule.Labels, at, at+1)
			named(name, rule)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the agent's rules: %w", err)
	}
	return others, nil
}

// inBatches calls take with batches of a JSON array's elements, and the index of each
// batch's first. Empty input and null count as empty arrays.
func inBatches(array io.Reader, take func(first int, batch []json.RawMessage) error) error {
	const batchSize = 500
	decoder := json.NewDecoder(array)
	switch start, err := decoder.Token(); {
	case err == io.EOF, err == nil && start == nil: // Not errors.Is: a wrapped io.EOF means that the answer was cut short.
		return nil
	case err != nil:
		return err
	case start != json.Delim('['):
		return errors.New("they are not a list")
	}
	for first := 0; decoder.More(); first += batchSize {
		var batch []json.RawMessage
		for len(batch) < batchSize && decoder.More() {
			var element json.RawMessage
			if err := decoder.Decode(&element); err != nil {
				return err
			}
			batch = append(batch, element)
		}
		if err := take(first, batch); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
