package record

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/test/flows"
)

var (
	web, db       = NewParty(flows.Labels("a/web")), NewParty(flows.Labels("a/db"))
	inside, world = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("192.0.2.1")
)

// scene is a recorder with a clock, and a source of clients' ports.
type scene struct {
	*Recorder
	now  time.Time
	port uint16
}

func newScene() *scene {
	s := &scene{Recorder: New(), now: time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)}
	s.Tick(s.now)
	return s
}

func (s *scene) wait(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); s.Tick(s.now) {
		s.now = s.now.Add(time.Second)
	}
}

// next is a new connection, as its source's node sees it unless that is outside.
func (s *scene) next(from, to *Party, protocol flow.Protocol, outside netip.Addr, port int) Sighting {
	s.port = (s.port + 1) % 28000
	c := Sighting{Side: flow.Egress, Protocol: protocol, From: from, To: to, Client: netip.AddrPortFrom(inside, flow.FirstEphemeral+s.port), Server: netip.AddrPortFrom(outside, uint16(port))}
	if from == Outside {
		c.Side, c.Client, c.Server = flow.Ingress, netip.AddrPortFrom(outside, c.Client.Port()), netip.AddrPortFrom(inside, uint16(port))
	}
	return c
}

func (s *scene) show(c Sighting, signs ...Sign) {
	for _, c.Sign = range signs {
		c.Time = s.now
		s.See(c)
	}
}

func (s *scene) lines() (lines []string) {
	for _, r := range s.Snapshot(s.now).Records {
		line := fmt.Sprint(&r, " ", r.Verdict, " ", r.Count)
		for word, holds := range map[string]bool{" scan": r.Scan, " suspect": r.Suspect, " mapped": r.Mapped} {
			if holds {
				line += word
			}
		}
		lines = append(lines, strings.ReplaceAll(strings.ReplaceAll(line, "a/", ""), "/main", ""))
	}
	return lines
}

func address(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18 + byte(i>>16), byte(i >> 8), byte(i)})
}

func TestOneConnection(t *testing.T) {
	for name, c := range map[string]struct {
		from, to *Party
		protocol flow.Protocol
		port     int
		signs    []Sign
		want     string
	}{
		"answered":               {web, db, flow.TCP, 80, []Sign{Opening, Answer, Ongoing}, "web to db, 80/tcp passed 1"},
		"seen twice":             {web, db, flow.TCP, 80, []Sign{Opening, Opening, Answer, Answer}, "web to db, 80/tcp passed 1"},
		"answer read first":      {web, db, flow.TCP, 80, []Sign{Answer, Opening}, "web to db, 80/tcp passed 1"},
		"closed port":            {web, db, flow.TCP, 80, []Sign{Opening}, "web to db, 80/tcp unanswered 1"},
		"only a reply":           {web, db, flow.TCP, 80, []Sign{Answer}, ""},
		"from before":            {web, db, flow.TCP, 80, []Sign{Ongoing, Ongoing}, "web to db, 80/tcp passed 1"},
		"perhaps a reply":        {web, db, flow.TCP, 40000, []Sign{Ongoing, LateDrop}, ""},
		"idle":                   {web, db, flow.TCP, 40000, []Sign{Open, Open}, "web to db, 40000/tcp passed 1"},
		"dropped":                {web, db, flow.TCP, 80, []Sign{Drop, Drop}, "web to db, 80/tcp dropped 1"},
		"one-way UDP":            {web, Outside, flow.UDP, 514, []Sign{Opening}, "web to 192.0.2.1, 514/udp passed 1"},
		"half-open from outside": {Outside, web, flow.TCP, 80, []Sign{Opening, Answer}, "192.0.2.1 to web, 80/tcp unanswered 1"},
		"whole from outside":     {Outside, web, flow.TCP, 80, []Sign{Opening, Answer, Ongoing}, "192.0.2.1 to web, 80/tcp passed 1"},
	} {
		s := newScene()
		s.show(s.next(c.from, c.to, c.protocol, world, c.port), c.signs...)
		s.wait(10 * time.Second)
		assert.Equal(t, c.want, strings.Join(s.lines(), "; "), name)
		assert.Equal(t, name == "half-open from outside", s.WantsSockets(), name)
	}
}

func TestAMappedPortOnTheSameNode(t *testing.T) {
	s := newScene()
	leaving := s.next(web, Host, flow.TCP, world, 25000)
	arriving := leaving
	arriving.Side, arriving.To, arriving.Server = flow.Ingress, db, netip.AddrPortFrom(inside, 80)
	arriving.Client = netip.AddrPortFrom(world, leaving.Client.Port())
	s.show(leaving, Opening, Answer)
	s.show(arriving, Opening, Answer)
	s.wait(time.Minute)
	s.show(arriving, Ongoing)
	assert.Equal(t, []string{"web to db, 80/tcp passed 1 mapped", "web to host, 25000/tcp passed 1"}, s.lines())
}

func TestAPortScanIsOneRecordAndHidesNothing(t *testing.T) {
	for _, protocol := range []flow.Protocol{flow.TCP, flow.UDP} {
		s := newScene()
		s.show(s.next(web, db, flow.TCP, inside, 5432), Opening, Answer)
		s.wait(2 * scanTime)
		for range 2 {
			for port := 1; port <= 65000; port++ {
				c := s.next(web, db, protocol, inside, port)
				if s.show(c, Opening); protocol == flow.TCP && (port == 22 || port == 9000) {
					s.show(c, Answer)
				}
				if port%5000 == 0 {
					s.show(s.next(web, db, flow.TCP, inside, 65001), Opening, Answer)
					s.wait(time.Second)
				}
				require.LessOrEqual(t, len(s.handshakes.young)+len(s.handshakes.old), 2*mostHandshakes)
			}
			s.wait(3 * scanTime)
		}
		want := []string{"web to db, 5432/tcp passed 1", "web to db, 65001/tcp passed 26", "web to db, 1-65000/udp passed 130000 scan"}
		if protocol == flow.TCP {
			want = append(want[:2], "web to db, 1-65000/tcp unanswered 129996 scan", "web to db, 22/tcp passed 2 suspect", "web to db, 9000/tcp passed 2 suspect")
		}
		assert.ElementsMatch(t, want, s.lines())
		s.show(s.next(web, db, flow.TCP, inside, 22), Opening, Answer)
		assert.NotContains(t, strings.Join(s.lines(), ";"), "22/tcp passed 3 suspect", "a connection after the scan is real")
	}
}

func TestManyAddresses(t *testing.T) {
	for name, c := range map[string]struct {
		from, to *Party
		protocol flow.Protocol
		signs    []Sign
		needed   int
		crowd    flow.Verdict
	}{
		"a sweep":         {web, Outside, flow.TCP, []Sign{Opening}, 0, flow.Unanswered},
		"a sweep by UDP":  {web, Outside, flow.UDP, []Sign{Opening}, 0, flow.Unanswered},
		"a dropped sweep": {web, Outside, flow.TCP, []Sign{Drop}, 0, flow.Dropped},
		"a crawler":       {web, Outside, flow.TCP, []Sign{Opening, Answer}, mostAddresses + 1, flow.Passed},
		"forged sources":  {Outside, web, flow.TCP, []Sign{Opening, Answer}, 0, flow.Unanswered},
		"visitors":        {Outside, web, flow.TCP, []Sign{Opening, Answer, Ongoing}, mostAddresses + 1, flow.Passed},
	} {
		s := newScene()
		for i := range 100000 {
			s.show(s.next(c.from, c.to, c.protocol, address(i), 443), c.signs...)
		}
		s.wait(10 * time.Second)
		records := s.Snapshot(s.now).Records
		crowd := records[slices.IndexFunc(records, func(r flow.Record) bool { return r.From == flow.Crowd || r.To == flow.Crowd })]
		assert.Equal(t, c.crowd, crowd.Verdict, name)
		assert.Greater(t, crowd.Count, uint64(99000), name)
		assert.Len(t, records, max(1, c.needed), name)
		assert.Len(t, slices.DeleteFunc(records, func(r flow.Record) bool { return !r.Needed() }), c.needed, name)
	}
}

func TestNoiseCostsNoOtherWorkloadItsRecords(t *testing.T) {
	s, random := newScene(), rand.New(rand.NewPCG(1, 1))
	s.show(s.next(db, web, flow.TCP, inside, 80), Opening, Answer)
	for i := range 60000 {
		c := s.next(web, Outside, flow.TCP, address(random.IntN(100000)), 1+random.IntN(65000))
		if i%2 == 0 {
			c.Name = fmt.Sprintf("host-%d.test", random.Int())
		}
		s.show(c, [][]Sign{{Opening}, {Drop}, {Opening, Answer}}[i%3]...)
		if i%500 == 0 {
			s.wait(time.Second)
		}
		require.LessOrEqual(t, max(s.Len(), len(s.fans), len(s.breadth)/2), MostRecords)
	}
	for _, size := range []int{flow.NodeBytes, 4 << 10} {
		value := s.Fit(size, s.now)
		assert.LessOrEqual(t, len(value), size)
		stored, err := flow.Decode(value)
		require.NoError(t, err)
		assert.Equal(t, "a/db/main to a/web/main, 80/tcp", stored.Records[0].String())
		assert.Equal(t, flow.NoRoom, stored.Gaps[0].Cause)
	}
}

func TestRecordsOutliveARestartAndThenExpire(t *testing.T) {
	before, after := newScene(), newScene()
	before.Began(before.now)
	before.show(before.next(web, db, flow.TCP, inside, 80), Opening, Answer)
	before.show(before.next(web, Outside, flow.TCP, world, 443), Opening, Answer)
	stored, err := flow.Decode(before.Fit(flow.NodeBytes, before.now))
	require.NoError(t, err)
	after.wait(time.Hour)
	after.Began(after.now)
	after.show(after.next(web, db, flow.TCP, inside, 80), Opening, Answer)
	after.Load(stored)
	assert.Equal(t, []string{"web to db, 80/tcp passed 2", "web to 192.0.2.1, 443/tcp passed 1"}, after.lines())
	assert.Equal(t, before.now, after.Snapshot(after.now).Since)
	after.now = before.now.Add(flow.Kept)
	assert.Equal(t, []string{"web to db, 80/tcp passed 2"}, after.lines())
}

func TestGapsStayFewAndLoseNoTime(t *testing.T) {
	s := newScene()
	for i := range 1000 {
		at := s.now.Add(time.Duration(i) * 10 * time.Minute)
		s.Gap(flow.Gap{From: at, To: at.Add(time.Second), Cause: flow.EventsLost, Lost: 1})
	}
	gaps, lost := s.Snapshot(s.now).Gaps, uint64(0)
	for _, g := range gaps {
		lost += g.Lost
	}
	assert.Len(t, gaps, mostGaps)
	assert.Equal(t, s.now, gaps[0].From)
	assert.EqualValues(t, 1000, lost)
}

// writes counts those of an hour in which each second brings what traffic does.
func (s *scene) writes(pace *Pace, size int, traffic func()) (count int) {
	for range 3600 {
		traffic()
		if s.wait(time.Second); pace.Due(s.News(), s.now) {
			pace.Wrote(s.News(), size, s.now)
			s.Snapshot(s.now)
			count++
		}
	}
	return count
}

func TestPace(t *testing.T) {
	s, pace := newScene(), &Pace{}
	steady := func() {
		s.show(s.next(web, db, flow.TCP, inside, 80), Opening, Answer)
		s.show(s.next(db, web, flow.TCP, inside, 80), Drop)
	}
	assert.Equal(t, 60, s.writes(pace, 1000, steady))
	assert.LessOrEqual(t, s.writes(pace, 1000, func() {}), 7)
	always := func() { s.Tell(Kinds) }
	assert.InDelta(t, 375, s.writes(pace, 1000, always), 16)
	pace.Plan.Nodes = 1024
	size, anHour := pace.Plan.Share()
	s.writes(pace, size, always)
	assert.LessOrEqual(t, size*s.writes(pace, size, always), anHour)

	t.Log("a cut does not wait for the node's share, also where it has been dropped before")
	for range 2 {
		s.wait(10 * time.Second)
		pace.Wrote(Kinds, 100*size, s.now.Add(-time.Second))
		s.PoliciesChanged(s.now)
		pace.PoliciesChanged()
		require.False(t, pace.Due(s.News(), s.now))
		s.show(s.next(web, db, flow.TCP, inside, 80), Drop)
		assert.True(t, pace.Due(s.News(), s.now))
		s.Snapshot(s.now)
	}
}

func nameOf(names *Names, asker, address netip.Addr) string {
	s := Sighting{Client: netip.AddrPortFrom(asker, 40000), Server: netip.AddrPortFrom(address, 443)}
	names.Name(&s)
	return s.Name
}

func TestEachNameOfAnAddressIsRecorded(t *testing.T) {
	var names Names
	names.Note(inside, world, "api.test")
	names.Note(inside, world, "cdn.test")
	r, from := New(), NewParty([]string{"netreap:nomad.namespace=a", "netreap:nomad.job_id=x", "netreap:nomad.task_group_id=g"})
	for _, port := range []uint16{443, 53} {
		s := Sighting{
			Time: time.Now(), Sign: Open, Side: flow.Egress, Protocol: flow.TCP, From: from, To: Outside,
			Client: netip.AddrPortFrom(inside, 40000), Server: netip.AddrPortFrom(world, port),
		}
		names.Name(&s)
		r.See(s)
	}
	var got []string
	for k := range r.records {
		got = append(got, fmt.Sprint(k.To, " ", k.Port))
	}
	assert.ElementsMatch(t, []string{"api.test 443", "cdn.test 443", world.String() + " 53"}, got)
}

func TestASocketThroughTheOwnNodeHasItsCaller(t *testing.T) {
	caller, server, node := NewParty([]string{"netreap:nomad.job_id=x"}), NewParty([]string{"netreap:nomad.job_id=y"}), address(1)
	open := []Sighting{
		{Side: flow.Egress, From: caller, To: Host, Client: netip.AddrPortFrom(inside, 40000), Server: netip.AddrPortFrom(node, 16379)},
		{Side: flow.Ingress, From: Host, To: server, Client: netip.AddrPortFrom(node, 40000), Server: netip.AddrPortFrom(address(2), 6379)},
		{Side: flow.Ingress, From: Host, To: server, Client: netip.AddrPortFrom(node, 40001), Server: netip.AddrPortFrom(address(2), 6379)},
	}
	FindCallers(open)
	assert.Equal(t, []*Party{caller, caller, Host}, []*Party{open[0].From, open[1].From, open[2].From})
	assert.True(t, open[1].Mapped)
}

func TestNames(t *testing.T) {
	var names Names
	names.Note(inside, world, "API.Example.test.")
	for i := range 5 * mostNamed {
		names.Note(inside, address(i), "other.test")
		require.Equal(t, "api.example.test", nameOf(&names, inside, world))
	}
	assert.Empty(t, nameOf(&names, world, world))
	assert.Empty(t, nameOf(&names, inside, address(0)))
	assert.Empty(t, PlainName("a\\\"\n- b.test"))
}
