package capacity

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/cilium/cilium/pkg/u8proto"

	"github.com/netreap/netreap/pkg/policy"
)

const portBits = 16

// portBlock is what one map entry can cover: the ports of a protocol that share
// their first bits. The zero value is every port of every protocol.
type portBlock struct {
	protocol u8proto.U8proto
	bits     uint8
	first    uint16
}

// wider returns the next larger block around b, which must not be the zero value.
func (b portBlock) wider() portBlock {
	if b.bits == 0 {
		return portBlock{}
	}
	b.bits--
	b.first &^= 0xffff >> b.bits
	return b
}

// blocksOf cuts a port or a range into blocks. A port label gives none, since the
// agent gets those ports in rules of their own, by number.
func blocksOf(p policy.Port) (blocks []portBlock) {
	number, err := strconv.ParseUint(p.Port, 0, portBits)
	if err != nil && p.Port != "" {
		return nil
	}
	protocols := []u8proto.U8proto{u8proto.TCP, u8proto.UDP, u8proto.SCTP}
	if p.Protocol != "" && !strings.EqualFold(p.Protocol, "ANY") {
		protocol, _ := u8proto.ParseProtocol(p.Protocol) // The rules have passed Cilium's own parser.
		protocols = []u8proto.U8proto{protocol}
	}
	first, last := uint32(number), max(uint32(number), uint32(p.EndPort))
	if first == 0 {
		last = 1<<portBits - 1
	}
	for first <= last {
		free := min(bits.TrailingZeros32(first), bits.Len32(last-first+1)-1)
		for _, protocol := range protocols {
			blocks = append(blocks, portBlock{protocol, uint8(portBits - free), uint16(first)})
		}
		first += 1 << free
	}
	return blocks
}

func icmpBlock(field policy.ICMPField) portBlock {
	block := portBlock{u8proto.ICMP, portBits, uint16(field.Type)}
	if field.Family == "IPv6" {
		block.protocol = u8proto.ICMPv6
	}
	if field.Type == 0 {
		block.bits = 0
	}
	return block
}
