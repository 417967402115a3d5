package identities

import (
	"path"
	"strconv"
)

// UnusedNumbers has the numbers of the identities that are not Used.
func (s Snapshot) UnusedNumbers() map[uint64]bool {
	unused := map[uint64]bool{}
	for _, identity := range s.Identities {
		unused[Number(identity)] = true
	}
	for _, identity := range s.Used() {
		delete(unused, Number(identity))
	}
	return unused
}

// Holders has, by number, the address of each node that holds an identity for an endpoint.
func (s Snapshot) Holders() map[uint64][]string {
	holders := map[uint64][]string{}
	for _, user := range s.users {
		if number, err := strconv.ParseUint(string(user.Value), 10, 64); err == nil {
			holders[number] = append(holders[number], path.Base(user.Key))
		}
	}
	return holders
}
