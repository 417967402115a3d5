// Package variables reads and writes Nomad Variables as a store. A key is a
// variable's path, and its value is the item "policy". A variable without that
// item is absent, and other items are never changed.
package variables

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/redact"
	"github.com/netreap/netreap/pkg/store"
)

// Kind is the name of Nomad Variables in settings.
const Kind = "nomad"

const (
	requestTimeout = 30 * time.Second
	parallelReads  = 16
	maxPath        = 128
)

// Store is the variables of one namespace.
type Store struct {
	client    *api.Client
	namespace string
	// token is for reads, in place of the client's own.
	token string
}

// New returns the store of a namespace. It sends no request.
func New(client *api.Client, namespace string) *Store {
	return &Store{client: client, namespace: namespace}
}

// ReadingAs returns a store that reads with that token, unless it is empty.
func (s *Store) ReadingAs(token string) *Store { return &Store{s.client, s.namespace, token} }

// Kind is "nomad".
func (*Store) Kind() string { return Kind }

// Limits allow one write, with a condition on the same key.
func (*Store) Limits() store.Limits { return store.Limits{Ops: 2, Bytes: 64 << 10} }

// CheckPath says why key cannot be a variable's path.
func CheckPath(key string) error {
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_~/", r)
	}
	if len(key) > maxPath || strings.ContainsFunc(key, foreign) || slices.Contains(strings.Split(key, "/"), "") {
		return fmt.Errorf("%q cannot be a Nomad Variable: a path has at most %d ASCII letters, digits and -_~, in parts joined by /", key, maxPath)
	}
	return nil
}

func (s *Store) explain(action, key string, err error) error {
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[api.ErrCASConflict](err); ok {
		err = store.ErrConflict
	} else if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok && response.StatusCode() == http.StatusForbidden {
		err = fmt.Errorf("%w: check NOMAD_TOKEN", store.ErrDenied)
	}
	return fmt.Errorf("nomad at %s: %s %q in namespace %q: %w", redact.Address(s.client.Address()), action, key, s.namespace, err)
}

func (s *Store) query(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{Namespace: s.namespace, AuthToken: s.token}).WithContext(ctx)
}

// read gives an absent variable as an empty one, with index 0.
func (s *Store) read(ctx context.Context, key string) (*api.Variable, error) {
	if err := CheckPath(key); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	variable, meta, err := s.client.Variables().Peek(key, s.query(ctx))
	if err == nil && variable == nil && meta.LastIndex == 0 {
		// An absent variable answers 404, and so may a proxy or a wrong path.
		err = errors.New("the answer has no index, so it is not Nomad's")
	}
	if variable == nil {
		variable = &api.Variable{Namespace: s.namespace, Path: key}
	}
	if variable.Items == nil {
		variable.Items = api.VariableItems{}
	}
	return variable, s.explain("reading", key, err)
}

func entryOf(variable *api.Variable) store.Entry {
	value, ok := variable.Items[keys.VariableItem]
	if !ok {
		return store.Entry{}
	}
	return store.Entry{Key: variable.Path, Value: []byte(value), Revision: variable.ModifyIndex}
}

// Get implements store.Reader.
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	variable, err := s.read(ctx, key)
	if err != nil {
		return store.Entry{}, err
	}
	if entry := entryOf(variable); entry.Revision != 0 {
		return entry, nil
	}
	return store.Entry{}, s.explain("reading", key, store.ErrNotFound)
}

// List implements store.Reader. Nomad lists only paths, so each value is as of
// the returned revision or later.
func (s *Store) List(ctx context.Context, prefix string) ([]store.Entry, uint64, error) {
	listing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	listed, meta, err := s.client.Variables().PrefixList(prefix, s.query(listing))
	if err == nil && len(listed) == 0 {
		// A denied prefix lists as empty. Only a direct read is refused.
		if _, err = s.read(ctx, prefix+"-"); errors.Is(err, store.ErrDenied) {
			err = store.ErrDenied
		}
	}
	if err != nil {
		return nil, 0, s.explain("listing", prefix, err)
	}
	entries := make([]store.Entry, len(listed))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for i, metadata := range listed {
		reads.Go(func() error {
			variable, err := s.read(ctx, metadata.Path)
			if err == nil {
				entries[i] = entryOf(variable)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, 0, err
	}
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return e.Revision == 0 })
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, meta.LastIndex, nil
}

// Commit implements store.Writer, for one op and conditions on its key.
func (s *Store) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	if len(ops) != 1 || slices.ContainsFunc(conditions, func(c store.Condition) bool { return c.Key != ops[0].Key }) {
		return errors.New("a transaction on Nomad Variables must concern exactly one variable")
	}
	op := ops[0]
	for {
		variable, err := s.read(ctx, op.Key)
		if err != nil {
			return err
		}
		revision := entryOf(variable).Revision
		if slices.ContainsFunc(conditions, func(c store.Condition) bool { return c.Revision != revision }) {
			return s.explain("writing", op.Key, store.ErrConflict)
		}
		if op.Delete && revision == 0 {
			return nil
		}
		err = s.explain("writing", op.Key, s.write(ctx, variable, op))
		if len(conditions) > 0 || !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// write is conditional on the variable's index, so that it cannot undo a change to another item.
func (s *Store) write(ctx context.Context, variable *api.Variable, op store.Op) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	options := (&api.WriteOptions{Namespace: s.namespace}).WithContext(ctx)
	variable.Items[keys.VariableItem] = string(op.Value)
	if op.Delete {
		delete(variable.Items, keys.VariableItem)
	}
	if len(variable.Items) == 0 {
		_, err = s.client.Variables().CheckedDelete(op.Key, variable.ModifyIndex, options)
	} else {
		_, _, err = s.client.Variables().CheckedUpdate(variable, options)
	}
	return err
}

// User implements store.Named, with the token's name.
func (s *Store) User(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	token, _, err := s.client.ACLTokens().Self(s.query(ctx))
	if err != nil || token == nil || token.AccessorID == "anonymous" || token.AccessorID == "acls-disabled" {
		return ""
	}
	return token.Name
}
