package identities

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
