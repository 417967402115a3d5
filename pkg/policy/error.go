package policy

import (
	"strconv"
	"strings"
)

// Error is a fault in a policy.
type Error struct {
	Line  int    // 0 when unknown
	Path  string // such as [0].ingress[1].toPorts; empty for the whole text
	Cause string
}

func (e *Error) Error() string {
	var out strings.Builder
	if e.Line > 0 {
		out.WriteString("line " + strconv.Itoa(e.Line) + ": ")
	}
	if e.Path != "" {
		out.WriteString(e.Path + ": ")
	}
	// Causes from libraries repeat users' text as it is.
	for _, r := range e.Cause {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
