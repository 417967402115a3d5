// Package printable makes users' text safe for a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text quotes s if it holds anything unprintable.
func Text(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return s
	}
	return strconv.Quote(s)
}

// Lines splits text into printable lines, each with its newline.
func Lines(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, Text(strings.TrimRight(line, "\r\n"))+"\n")
	}
	return lines
}
