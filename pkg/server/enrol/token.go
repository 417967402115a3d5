package enrol

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Role is what a machine joins as.
type Role string

// The roles.
const (
	Server Role = "server"
	Client Role = "client"
	Author Role = "author"
)

// Token admits machines to one role. It holds a secret, so log only its ID.
type Token struct {
	Role Role
	// Pin is the fingerprint of the cluster's authority, which the joiner checks before it sends anything.
	Pin string
	// ID names the token in lists and logs.
	ID     string
	Secret string
}

var tokenForm = regexp.MustCompile(`^netreap1\.(server|client|author)\.([0-9a-f]{64})\.([a-z2-7]{8})\.([a-z2-7]{26})$`)

// NewToken makes a token with a random ID and secret.
func NewToken(role Role, pin string) Token {
	return Token{role, pin, strings.ToLower(rand.Text()[:8]), strings.ToLower(rand.Text()[:26])}
}

// Reveal gives the text that ParseToken takes.
func (t Token) Reveal() string {
	return fmt.Sprintf("netreap1.%s.%s.%s.%s", t.Role, t.Pin, t.ID, t.Secret)
}

// ParseToken reads a token. Its error never quotes the text, which may hold the secret.
func ParseToken(text string) (Token, error) {
	parts := tokenForm.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return Token{}, errors.New("that is no whole token: one begins with netreap1. and has five parts, and `netreap server token create` makes it")
	}
	return Token{Role(parts[1]), parts[2], parts[3], parts[4]}, nil
}
