// Package settings fills the flags that the command line left unset: from
// the environment, then from the config file.
package settings

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

const (
	// EnvPrefix begins the name of each flag's environment variable.
	EnvPrefix = "NETREAP_"
	// FileFlag names the config file.
	FileFlag = "config"

	originAnnotation = "netreap-origin"
)

// EnvName is the environment variable of a flag.
func EnvName(flag string) string {
	return EnvPrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Fill sets those of a command's flags that are also the operator's. A flag
// that only a command has, such as --prune, is never set behind the user's back.
func Fill(flags, operator *pflag.FlagSet) error {
	var file map[string]fileValue
	path, _ := flags.GetString(FileFlag)
	if path = cmp.Or(path, os.Getenv(EnvName(FileFlag))); path != "" {
		var err error
		if file, err = readFile(path, operator); err != nil {
			return err
		}
	}
	var failed error
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || failed != nil || !isSetting(operator, flag.Name) {
			return
		}
		if value := os.Getenv(EnvName(flag.Name)); value != "" {
			failed = set(flags, flag, EnvName(flag.Name), fileValue{text: value})
		} else if value, ok := file[flag.Name]; ok {
			failed = set(flags, flag, fmt.Sprintf("%s:%d", path, value.line), value)
		}
	})
	return failed
}

func isSetting(operator *pflag.FlagSet, name string) bool {
	return operator.Lookup(name) != nil && name != FileFlag && name != "help" && name != "version"
}

func set(flags *pflag.FlagSet, flag *pflag.Flag, origin string, value fileValue) error {
	var err error
	list, takesList := flag.Value.(pflag.SliceValue)
	switch {
	case value.list == nil:
		err = flag.Value.Set(value.text)
	case takesList:
		err = list.Replace(value.list)
	default:
		return fmt.Errorf("%s: %s takes one value, not a list", origin, flag.Name)
	}
	if err != nil {
		return fmt.Errorf("%s: %s must be of type %s: %w", origin, flag.Name, flag.Value.Type(), err)
	}
	flag.Changed = true
	return flags.SetAnnotation(flag.Name, originAnnotation, []string{origin})
}

// Origin says where a filled flag's value came from: "flag", an environment
// variable, a place in the config file, or "default".
func Origin(flag *pflag.Flag) string {
	switch origin := flag.Annotations[originAnnotation]; {
	case len(origin) > 0:
		return origin[0]
	case flag.Changed:
		return "flag"
	}
	return "default"
}
