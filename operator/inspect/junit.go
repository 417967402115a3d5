package inspect

import (
	"encoding/xml"
	"fmt"
	"os"
)

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	File    string        `xml:"file,attr"`
	Line    int           `xml:"line,attr"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
	Details string `xml:",chardata"`
}

func writeJUnit(path string, results []testResult) error {
	suite := junitSuite{Name: "netreap policy test", Tests: len(results)}
	suite.Failures, suite.Errors = tally(results)
	for _, r := range results {
		one := junitCase{Name: r.Name, Class: r.File, File: r.File, Line: r.Line}
		if problem := (&junitProblem{fmt.Sprintf("line %d: %s", r.Line, r.summary()), r.details()}); r.Error != "" {
			one.Error = problem
		} else if r.Wrong > 0 {
			one.Failure = problem
		}
		suite.Cases = append(suite.Cases, one)
	}
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, "%s%s\n", xml.Header, text), 0o666)
}
