package policydir

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// A file is a header, a comment line for each record, and a manifest whose last rule is the marker:
//
//	# netreap-policies <version> <generation> <SHA-256 of the record lines>
//	# "<ID>" "<source>" "<key>" "<revision>" "<legacy>" "<rules>"
//	{"apiVersion": …
//
// The version, the count of files and the hash that picks one are a stored format.
const (
	formatVersion = 1
	fileCount     = 64
	headerFormat  = "# netreap-policies %d %d %x\n"
)

// stepIndex stands for the step file, which has the same format and may hold any policy.
const stepIndex = fileCount

// Record is the last good version of one policy. A hash of its ID picks its file.
type Record = policy.Record

func indexOf(id string) int { return int(sha256.Sum256([]byte(id))[0]) % fileCount }

func baseName(index int) string {
	if index == stepIndex {
		return "netreap-step"
	}
	return fmt.Sprintf("netreap-%02d", index)
}

// extension is that of the files which the agent reads.
const extension = ".yaml"

var ourNames = func() map[string]bool {
	names := map[string]bool{}
	for index := range stepIndex + 1 {
		names[baseName(index)+extension] = true
	}
	return names
}()

func isOurs(name string) bool { return ourNames[name] }

func appendLine(out []byte, r Record) []byte {
	out = append(out, '#')
	for _, field := range []string{r.ID, r.Source, r.Key, strconv.FormatUint(r.Revision, 10), strconv.FormatBool(r.Legacy), string(r.Rules)} {
		out = strconv.AppendQuoteToASCII(append(out, ' '), field)
	}
	return append(out, '\n')
}

// parse reads a file's generation and records. The manifest is derived from them, and is not read.
func parse(index int, data []byte) (generation uint64, records []Record, err error) {
	header, rest, _ := bytes.Cut(data, []byte("\n"))
	var version int
	var want []byte
	if _, err := fmt.Sscanf(string(header)+"\n", headerFormat, &version, &generation, &want); version > formatVersion {
		return 0, nil, fmt.Errorf("a newer netreap wrote it, in format %d; this one reads format %d", version, formatVersion)
	} else if err != nil {
		return 0, nil, errors.New("its first line is not netreap's header")
	}
	sum := sha256.New()
	for line := range bytes.Lines(rest) {
		if line[0] != '#' {
			break
		}
		sum.Write(line)
		record, err := parseRecord(string(line[1:]))
		if err == nil && index != stepIndex && indexOf(record.ID) != index {
			err = errors.New("the policy belongs in another file")
		}
		if err != nil {
			return generation, nil, fmt.Errorf("line %d: %w", len(records)+2, err)
		}
		records = append(records, record)
	}
	if !bytes.Equal(sum.Sum(nil), want) {
		return generation, nil, errors.New("its records do not match their checksum")
	}
	return generation, records, nil
}

func parseRecord(line string) (Record, error) {
	var fields [6]string
	for i := range fields {
		line = strings.TrimPrefix(line, " ")
		quoted, err := strconv.QuotedPrefix(line)
		if err == nil {
			fields[i], err = strconv.Unquote(quoted)
		}
		if err != nil {
			return Record{}, fmt.Errorf("field %d of the record: %w", i+1, err)
		}
		line = line[len(quoted):]
	}
	revision, err := strconv.ParseUint(fields[3], 10, 64)
	// Without the clones, each field would keep the whole line in memory.
	return Record{
		ID: strings.Clone(fields[0]), Source: strings.Clone(fields[1]), Key: strings.Clone(fields[2]),
		Revision: revision, Legacy: fields[4] == "true", Rules: []byte(fields[5]),
	}, err
}
