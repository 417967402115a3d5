package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/server/enrol"
)

// tokenMemory is how long a token's record outlives it, so that a refusal can give the cause.
const tokenMemory = 7 * 24 * time.Hour

// TokenRecord is what the servers know of a token. Its JSON is a stored format.
type TokenRecord struct {
	ID      string     `json:"id"`
	Role    enrol.Role `json:"role"`
	Expires time.Time  `json:"expires"`
	// Uses is 0 for no limit.
	Uses    uint `json:"uses"`
	Used    uint `json:"used"`
	Revoked bool `json:"revoked,omitempty"`
	// Hash is the SHA-256 of the token's secret.
	Hash string `json:"hash,omitempty"`
}

func hashOf(t enrol.Token) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(t.Secret))) }

// State is "valid", or why it is not.
func (r TokenRecord) State() string {
	switch {
	case r.Revoked:
		return "revoked"
	case time.Now().After(r.Expires):
		return "expired"
	case r.Uses > 0 && r.Used >= r.Uses:
		return "used up"
	}
	return "valid"
}

// admits says why a token cannot be used, but gives the cause only to a caller who has its secret.
// With again, for a machine that has already joined, a token that is used up still passes.
func (r TokenRecord) admits(t enrol.Token, role enrol.Role, again bool) error {
	const remedy = ": run `netreap server token create %s` on a server"
	switch state := r.State(); {
	case subtle.ConstantTimeCompare([]byte(r.Hash), []byte(hashOf(t))) != 1:
		return enrol.Refusef("the token is wrong, or ended long ago"+remedy, string(role))
	case r.Role != role:
		return enrol.Refusef("the token %s is for the role %s, and cannot join a %s"+remedy, r.ID, string(r.Role), string(role), string(role))
	case state != "valid" && (state != "used up" || !again):
		return enrol.Refusef("the token %s is %s"+remedy, r.ID, state, string(role))
	}
	return nil
}

// CreateToken makes a token, and stores only the hash of its secret. With 0 uses it admits any number of machines.
func (a *Admin) CreateToken(ctx context.Context, role enrol.Role, lifetime time.Duration, uses uint) (enrol.Token, TokenRecord, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	pin, err := a.dir.pin()
	if err != nil {
		return enrol.Token{}, TokenRecord{}, err
	}
	token := enrol.NewToken(role, pin)
	record := TokenRecord{ID: token.ID, Role: role, Expires: time.Now().Add(lifetime).UTC(), Uses: uses, Hash: hashOf(token)}
	if err := a.commit(ctx, stored[TokenRecord]{key: a.folder("tokens") + token.ID, value: record}.write()); err != nil {
		return token, record, noQuorum(err)
	}
	record.Hash = ""
	return token, record, nil
}

// Tokens lists the tokens' records, without their hashes.
func (a *Admin) Tokens(ctx context.Context) ([]TokenRecord, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	all, err := list[TokenRecord](ctx, a.etcd, a.folder("tokens"), clientv3.WithPrefix())
	if err != nil {
		return nil, noQuorum(err)
	}
	records := make([]TokenRecord, len(all))
	for i, one := range all {
		records[i] = one.value
		records[i].Hash = ""
	}
	return records, nil
}

// RevokeToken takes an ID, or a whole token. The machines that have used it stay.
func (a *Admin) RevokeToken(ctx context.Context, id string) (TokenRecord, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if token, err := enrol.ParseToken(id); err == nil {
		id = token.ID
	}
	record, err := get[TokenRecord](ctx, a.etcd, a.folder("tokens")+id)
	if err != nil {
		return record.value, noQuorum(err)
	} else if record.revision == 0 {
		return record.value, fmt.Errorf("no token has the ID %.8q: see `netreap server token list`", id)
	}
	record.value.Revoked = true
	err = a.commit(ctx, record.write())
	record.value.Hash = ""
	return record.value, err
}

func (a *Admin) forgetOldTokens(ctx context.Context) error {
	all, err := list[TokenRecord](ctx, a.etcd, a.folder("tokens"), clientv3.WithPrefix())
	for i := 0; i < len(all) && err == nil; i++ {
		if time.Since(all[i].value.Expires) > tokenMemory {
			_, err = a.etcd.Delete(ctx, all[i].key)
		}
	}
	return err
}
