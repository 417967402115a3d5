package policydir

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

// neighbours are new IDs in the file with that index.
func neighbours(index, count int) (ids []string) {
	for i := 0; len(ids) < count; i++ {
		if id := fmt.Sprint("policy", i); indexOf(id) == index {
			ids = append(ids, id)
		}
	}
	return ids
}

func TestAFileOfCopiedLinesIsTheFileRenderedWhole(t *testing.T) {
	random, ids := rand.New(rand.NewPCG(1, 2)), neighbours(0, 8)
	agents := []policy.Agent{policy.Newest(), {Minor: 20}}
	shapes := []string{
		`[]`,
		`[{"endpointSelector":{},"ingress":[{}]},{"endpointSelector":{},"egress":[{}],"log":{"value":"é\n{😀 #"}}]`,
		`[{"endpointSelector":{},"egress":[{"toPorts":[{"ports":[{"port":"53"}],"rules":{"dns":[{"matchPattern":"*"}]}}]}]}]`,
	}
	d, agent := open(t, t.TempDir(), record(ids[0], 1)), agents[0]
	flush(t, d)
	f, copied := d.files[0], 0
	for range 300 {
		switch r := record(ids[random.IntN(len(ids))], 1+random.IntN(3)); random.IntN(10) {
		case 0:
			agent = agents[random.IntN(len(agents))]
		case 1:
			require.NoError(t, os.WriteFile(f.path, []byte(strings.ReplaceAll(read(t, f.path), "TCP", "BAD")), 0o600))
			r.Revision = random.Uint64()
			d.Set(r)
		case 2, 3:
			d.Delete(r.ID)
		case 4, 5:
			r.Rules = []byte(shapes[random.IntN(len(shapes))])
			fallthrough
		default:
			d.Set(r)
		}
		copied += len(f.lastChecked().spans)
		_, err := d.Flush(agent)
		require.NoError(t, err)

		whole, err := render(slices.SortedFunc(maps.Values(f.records), byID), agent)
		require.NoError(t, err)
		var rendered strings.Builder
		require.NoError(t, whole.writeTo(&rendered, 0, f.generation))
		require.Equal(t, rendered.String(), read(t, f.path))
		_, err = policy.ReadManifest([]byte(read(t, f.path)), agent)
		require.NoError(t, err)
	}
	require.Greater(t, copied, 300)
}

func TestAChangedLineIsCheckedAmongCopiedOnes(t *testing.T) {
	ids := neighbours(0, 3)
	d := open(t, t.TempDir(), record(ids[0], 80), record(ids[1], 80), record(ids[2], 80))
	flush(t, d)
	before := read(t, d.pathOf(ids[0]))
	d.Set(record(ids[1], 70000))
	_, err := d.Flush(policy.Newest())
	require.ErrorContains(t, err, "the agent would exit on it")
	require.Equal(t, before, read(t, d.pathOf(ids[0])))
}

func TestFieldsAreQuotedAsStrconvDoes(t *testing.T) {
	for c := range 256 {
		text := `a"\` + string([]byte{byte(c)}) + "z"
		require.Equal(t, "# "+strconv.QuoteToASCII(text)+` "" "" "0" "false" ""`+"\n", string(appendLine(nil, Record{ID: text})))
	}
}
