package policy

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzScannerAgreesWithReader(f *testing.F) {
	for _, seed := range []string{
		`[]`, " {\r\n\t\"a\" :\n[ 1,-2.5e+3 ,true,\nfalse , null\n],\n\"a\":{}}\n", `["\\","\"","\u00e9\ud83d\ude00\ud83d","é,:]",""]`,
		strings.Repeat("[\n", MaxDepth+1) + strings.Repeat("]", MaxDepth+1),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if !json.Valid(text) || !utf8.Valid(text) || !bytes.ContainsAny(bytes.TrimSpace(text)[:1], "[{") {
			t.Skip()
		}
		want, wantErr := jsonDocuments(text)
		got, err := validJSON(string(text))
		require.Equal(t, wantErr, err)
		if err == nil {
			require.Equal(t, want[0], got)
		}
	})
}

func FuzzPlainNamesAreValid(f *testing.F) {
	for _, seed := range []string{"", "a", "a.b_c-D9", "-a", "a.", "a b", "a/b/c", "é", strings.Repeat("a", 63), strings.Repeat("a", 64)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		valid := len(validation.IsQualifiedName(name))+len(validation.IsValidLabelValue(name)) == 0
		require.Equal(t, valid, isPlainName(name))
	})
}
