version: "2"

run:
  build-tags: [e2e, faults, bench, compat, promises]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gochecknoinits
    - misspell
    - nolintlint
    - revive
    - unconvert
    - wastedassign
  settings:
    depguard:
      rules:
        licence:
          deny:
            - pkg: github.com/hashicorp/nomad/nomad
              desc: the root Nomad module is not open source; use nomad/api
        libraries:
          files: ["**/pkg/**", "!$test"]
          deny:
            - pkg: github.com/cilium/hive
              desc: pkg/ holds plain libraries
            - pkg: github.com/netreap/netreap/cells
              desc: pkg/ imports only pkg/
            - pkg: github.com/netreap/netreap/operator
              desc: pkg/ imports only pkg/
        product:
          files: ["**/pkg/**", "**/cells/**", "**/operator/**", "!$test"]
          deny:
            - pkg: github.com/netreap/netreap/test
              desc: fakes and the lab are for tests
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    revive:
      rules:
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: superfluous-else
        - name: unreachable-code
        - name: unused-parameter

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
