package nomad

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
)

// Variable is a Nomad Variable. A list leaves Items out.
type Variable struct {
	Namespace   string
	Path        string
	ModifyIndex uint64
	ModifyTime  int64
	Items       map[string]string
	CreateIndex uint64
}

// Variables lists the variables under prefix that the token can see, in all
// namespaces, once the index of all variables is past after, or wait is over.
func (c *Client) Variables(ctx context.Context, prefix string, after uint64, wait time.Duration) ([]Variable, uint64, error) {
	return read[[]Variable](ctx, c, "/v1/vars", "",
		api.QueryOptions{Namespace: api.AllNamespacesNamespace, Prefix: prefix, WaitIndex: after, WaitTime: wait})
}

// Variable reads one variable.
func (c *Client) Variable(ctx context.Context, namespace, path string) (Variable, error) {
	variable, _, err := read[Variable](ctx, c, "/v1/var/"+path, "variable not found", api.QueryOptions{Namespace: namespace})
	return variable, err
}

// Items reads the policy items of one namespace's variables, by path.
type Items struct {
	client    *Client
	namespace string
}

// VariableItems returns the Items of a namespace. It sends no request.
func (c *Client) VariableItems(namespace string) Items { return Items{c, namespace} }

// Get implements store.Getter.
func (i Items) Get(ctx context.Context, path string) (store.Entry, error) {
	variable, err := i.client.Variable(ctx, i.namespace, path)
	value, ok := variable.Items[keys.VariableItem]
	if errors.Is(err, ErrNotFound) || (err == nil && !ok) {
		return store.Entry{}, store.ErrNotFound
	}
	return store.Entry{Key: path, Value: []byte(value), Revision: variable.ModifyIndex}, err
}

// PutVariable replaces a variable by one whose policy item is value.
func (c *Client) PutVariable(ctx context.Context, namespace, path string, value []byte) error {
	token, err := c.token()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	variable := &api.Variable{Namespace: namespace, Path: path, Items: api.VariableItems{keys.VariableItem: string(value)}}
	_, _, err = c.api.Variables().Update(variable, (&api.WriteOptions{Namespace: namespace, AuthToken: token}).WithContext(ctx))
	return err
}

// VariableStore returns a namespace's variables as a store to read. Ask again for each use, since the token may be renewed.
func (c *Client) VariableStore(namespace string) (*variables.Store, error) {
	token, err := c.token()
	return variables.New(c.api, namespace).ReadingAs(token), err
}
