// Package grant is the protocol between netreap-cni and the operator: HTTP on
// a Unix socket that only root may use. It imports next to nothing, to keep the plugin small.
package grant

import "time"

// DefaultSocket is where the operator listens.
const DefaultSocket = "/var/run/netreap/cni.sock"

// Path and an allocation's ID are the URL path of its Grant. The operator
// answers once it can give one, 404 if Nomad has no such allocation, 422 if
// the job's meta is too large or its own policy is bad, or 503
// with the reason as text after the duration in the query parameter Wait.
const (
	Path = "/v1/grants/"
	Wait = "wait"
)

// MustFail is the header of a 422 for an allocation that must not start even without labels, so that its author sees why.
const MustFail = "Netreap-Must-Fail"

// The bounds of a wait. With a Wait of 0 the operator still tries once, for at most OneTry.
const (
	OneTry      = time.Second
	LongestWait = time.Minute
)

// Grant is what an allocation's endpoint is created with.
type Grant struct {
	Labels    []string `json:"labels"`
	Name      string   `json:"name"`
	Namespace string   `json:"namespace"`
}
