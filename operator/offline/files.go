package offline

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/netreap/netreap/operator/cli"
)

// PolicyFiles returns the path of each policy by its name: the path within the
// folder that was given, or a lone file's base name, less the extension.
func PolicyFiles(paths []string, name string) (map[string]string, error) {
	files := map[string]string{}
	if name != "" {
		if len(paths) != 1 {
			return nil, cli.Usagef("--name needs exactly one file")
		}
		files[name] = paths[0]
		return files, nil
	}
	for _, path := range paths {
		if path == "-" {
			return nil, cli.Usagef("a policy from stdin needs --name")
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if info.IsDir() {
			err = walk(path, "", func(path, within string) error {
				if name, isPolicy := cutExtension(within); isPolicy {
					return addFile(files, path, name)
				}
				return nil
			})
		} else {
			name, _ := cutExtension(filepath.Base(path))
			err = addFile(files, path, name)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(files) == 0 {
		return nil, cli.Usagef("found no .json, .yaml or .yml file, so nothing is applied or pruned")
	}
	return files, nil
}

func cutExtension(file string) (name string, isPolicy bool) {
	if extension := filepath.Ext(file); slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(extension)) {
		return strings.TrimSuffix(file, extension), true
	}
	return file, false
}

func addFile(files map[string]string, path, name string) error {
	if other, taken := files[name]; taken && filepath.Clean(other) != filepath.Clean(path) {
		return fmt.Errorf("%q and %q would both be the policy %q: rename one", other, path, name)
	}
	files[name] = path
	return nil
}

var jobBlock = regexp.MustCompile(`(?m)^\W*job\s+"`)

// isHCL says whether a file is a job in HCL. Other .hcl files hold variables or ACLs.
func isHCL(path string) bool {
	name, endsInHCL := strings.CutSuffix(strings.ToLower(path), ".hcl")
	if strings.HasSuffix(name, ".nomad") {
		return true
	}
	if !endsInHCL {
		return false
	}
	text, err := os.ReadFile(path)
	if err == nil {
		text, err = asUTF8(text)
	}
	// Whoever reads it reports the error.
	return err != nil || jobBlock.Match(text)
}

// expand replaces each folder with its wanted files. A folder that has none is an error, in which kinds describes them.
func expand(paths []string, kinds string, wanted func(file string) bool) (files []string, err error) {
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			// Whoever reads it reports the error.
			files = append(files, path)
			continue
		}
		before := len(files)
		err := walk(path, "", func(path, _ string) error {
			if wanted(path) {
				files = append(files, path)
			}
			return nil
		})
		if err != nil {
			return nil, err
		} else if len(files) == before {
			return nil, cli.Usagef("%s has no %s file", cli.Text(path), kinds)
		}
	}
	return files, nil
}

// walk visits the files under folder, but for hidden ones. It follows links, or --prune would delete the policies behind them.
func walk(folder, prefix string, visit func(path, within string) error) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		info, err := os.Stat(path)
		if err == nil && info.IsDir() {
			err = walk(path, prefix+entry.Name()+"/", visit)
		} else if err == nil {
			err = visit(path, prefix+entry.Name())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
