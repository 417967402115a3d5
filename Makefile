VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX ?= /usr/local
CNI_DIR ?= /opt/cni/bin
LDFLAGS := -s -w -X github.com/netreap/netreap/pkg/version.version=$(VERSION)
TAGS := e2e,faults,bench,compat,promises
export CGO_ENABLED := 0

.PHONY: build install dist demo test race lint fuzz e2e compat promises faults bench lab-up lab-down

build:
	go build -ldflags '$(LDFLAGS)' -o bin/netreap ./operator
	go build -ldflags '$(LDFLAGS)' -o bin/netreap-cni ./operator/cni

install: build
	install -d $(DESTDIR)$(PREFIX)/bin $(DESTDIR)$(CNI_DIR)
	install bin/netreap $(DESTDIR)$(PREFIX)/bin/
	install bin/netreap-cni $(DESTDIR)$(CNI_DIR)/

dist:
	go run ./tools/dist -version $(VERSION) -out dist

demo:
	go run ./test/demo

test:
	go test -timeout 30m ./...

# The race detector needs a C compiler.
race:
	CGO_ENABLED=1 go test -race -timeout 60m ./...

# Each fuzz test runs for FUZZTIME, one after another. By default Go may spend a minute of that on shrinking each new input.
FUZZTIME ?= 10m
fuzz:
	git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s || exit 1; \
	done

lint:
	go vet -tags $(TAGS) ./...
	"$$(go run ./test/tools/which golangci-lint)" run

# These need root. RUN picks tests, as go test -run does.
# -p 1 keeps the two packages' labs from running at once.
e2e:
	go test -tags e2e -count=1 -p 1 -v -timeout 4h -run '$(RUN)' ./test/e2e ./test/lab

# LABS is how many labs run at once.
LABS ?= 2
compat:
	go test -tags e2e,compat -count=1 -v -parallel $(LABS) -timeout 180m -run '^TestCompat$$/$(RUN)' ./test/e2e

# These build the last release, and so need the checkout's history. The second needs root.
promises:
	go test -tags promises -count=1 -timeout 30m ./test/promises
	$(MAKE) e2e RUN='^TestUpgrade'

faults:
	go test -tags faults -count=1 -v -timeout 8h -run '$(RUN)' ./test/faults

bench:
	go test -tags bench -count=1 -v -timeout 90m -run '$(RUN)' ./test/bench

# LAB is the arguments of `up`, such as LAB='--docker -- --services'.
lab-up:
	go run ./test/lab/cmd up $(LAB)

lab-down:
	go run ./test/lab/cmd down
