package agent

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
)

// ReadRules is Rules for an array that is too long to hold: it streams it through read.
// The agent sends it indented, as one JSON string, which encoding/json can only decode whole.
func (c *Client) ReadRules(ctx context.Context, read func(io.Reader) error) (uint64, error) {
	return c.ScanRules(ctx, func(answer io.Reader) error { return read(rulesText(answer)) })
}

var (
	rulesStart = regexp.MustCompile(`^\s*{\s*"policy":\s*"`)
	// noRules is the answer of an agent that leaves the empty field out.
	noRules = regexp.MustCompile(`^\s*{\s*"revision":\s*\d+\s*}`)
)

// rulesText gives the value of the field "policy", which comes first in an answer to GET /policy.
func rulesText(answer io.Reader) io.Reader {
	return &unquoter{quoted: bufio.NewReader(answer)}
}

// unquoter decodes a JSON string a piece at a time.
type unquoter struct {
	quoted  *bufio.Reader
	started bool
	piece   []byte
	text    bytes.Buffer
	err     error
}

func (u *unquoter) Read(p []byte) (int, error) {
	for u.text.Len() == 0 && u.err == nil {
		if u.started {
			u.err = u.decodePiece()
		} else {
			u.started, u.err = true, u.skipToString()
		}
	}
	if u.text.Len() == 0 {
		return 0, u.err
	}
	return u.text.Read(p)
}

func (u *unquoter) skipToString() error {
	head, err := u.quoted.Peek(64)
	if start := rulesStart.Find(head); start != nil {
		_, err = u.quoted.Discard(len(start))
		return err
	} else if noRules.Match(head) {
		return io.EOF
	} else if err != nil && err != io.EOF {
		return err
	}
	return errors.New("it does not start with the rules")
}

// decodePiece reads up to some quote, which no character's bytes or escapes can span. It returns io.EOF after the closing one.
func (u *unquoter) decodePiece() error {
	const pieceSize = 32 << 10
	var end error
	for u.piece = append(u.piece[:0], '"'); end == nil && (len(u.piece) < pieceSize || u.piece[len(u.piece)-1] != '"'); {
		more, err := u.quoted.ReadSlice('"')
		u.piece = append(u.piece, more...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		case err != nil:
			return err
		case !endsEscaped(u.piece):
			end = io.EOF
		}
	}
	if end == nil {
		u.piece = append(u.piece, '"')
	}
	var text string
	if err := json.Unmarshal(u.piece, &text); err != nil {
		return err
	}
	u.text.WriteString(text)
	return end
}

// endsEscaped says whether an odd number of backslashes comes before the last byte.
func endsEscaped(text []byte) bool {
	before := text[:len(text)-1]
	return (len(before)-len(bytes.TrimRight(before, `\`)))%2 == 1
}
