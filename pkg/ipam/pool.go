package ipam

import (
	"cmp"
	"fmt"
	"net/netip"
)

// Pool is a network that is cut into ranges of one size.
type Pool struct {
	CIDR     netip.Prefix `json:"cidr"`
	MaskSize int          `json:"maskSize"`
}

// over fills in what p leaves out, from the stored pool or the defaults, and checks the result.
func (p Pool) over(stored Pool, family Family) (Pool, error) {
	p.CIDR = cmp.Or(p.CIDR, stored.CIDR)
	p.MaskSize = cmp.Or(p.MaskSize, stored.MaskSize, map[Family]int{IPv4: 24, IPv6: 96}[family])
	// An agent needs room for its router, its health endpoint and a workload.
	longest := p.CIDR.Addr().BitLen() - 3
	switch {
	case !p.CIDR.IsValid():
		return p, fmt.Errorf("the cluster has no %s pool yet: give --%[1]s-pool", family)
	case FamilyOf(p.CIDR) != family || p.CIDR.Addr().Is4In6():
		return p, fmt.Errorf("--%s-pool %s is not an %[1]s network", family, p.CIDR)
	case p.CIDR != p.CIDR.Masked():
		return p, fmt.Errorf("--%s-pool %s has host bits set: the network is %s", family, p.CIDR, p.CIDR.Masked())
	case p.MaskSize < p.CIDR.Bits() || p.MaskSize > longest:
		return p, fmt.Errorf("--%s-mask-size %d does not fit the pool %s: it must be at least the pool's and at most %d", family, p.MaskSize, p.CIDR, longest)
	case stored.MaskSize != 0 && p.MaskSize != stored.MaskSize:
		return p, fmt.Errorf("--%s-mask-size %d differs from the cluster's, which is %d", family, p.MaskSize, stored.MaskSize)
	case stored.CIDR.IsValid() && !p.CIDR.Overlaps(stored.CIDR):
		return p, fmt.Errorf("--%s-pool %s differs from the cluster's, which is %s: a pool can only be widened", family, p.CIDR, stored.CIDR)
	case stored.CIDR.IsValid() && stored.CIDR.Bits() < p.CIDR.Bits():
		// The pool was widened, and this node's unit file has yet to follow.
		return stored, nil
	}
	return p, nil
}

// free returns the lowest ranges, at most limit, that overlap none of the sorted uses.
func (p Pool) free(uses []use, limit int) []netip.Prefix {
	var ranges []netip.Prefix
	for at := p.CIDR.Addr(); p.CIDR.Contains(at) && len(ranges) < limit; {
		candidate := netip.PrefixFrom(at, p.MaskSize)
		for len(uses) > 0 && last(uses[0].Prefix).Less(at) {
			uses = uses[1:]
		}
		switch {
		case len(uses) == 0 || !uses[0].Overlaps(candidate):
			ranges = append(ranges, candidate)
		case uses[0].Bits() < candidate.Bits():
			candidate = uses[0].Prefix
		}
		at = last(candidate).Next()
	}
	return ranges
}

// last returns the highest address of a range.
func last(r netip.Prefix) netip.Addr {
	bytes := r.Addr().AsSlice()
	for bit := r.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	address, _ := netip.AddrFromSlice(bytes)
	return address
}
