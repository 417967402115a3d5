package agent

// identityInit is the number of reserved:init.
const identityInit = 5

// AwaitsIdentity says whether the endpoint has yet to get the identity of its labels.
func (e Endpoint) AwaitsIdentity() bool {
	return e.Identity == identityInit || e.State == StateWaitingForIdentity
}
