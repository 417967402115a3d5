package store

import "context"

// Sized is a store with a quota.
type Sized interface {
	// Usage gives the bytes that its data and their history take, and its quota.
	Usage(context.Context) (used, quota int64, err error)
}

// Named is a store that can say whose credentials it uses.
type Named interface {
	// User is the name of the token, the certificate or the account in use. It is empty if there is none, or it cannot be told.
	User(context.Context) string
}
