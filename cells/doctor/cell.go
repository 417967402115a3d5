// Package doctor makes the checks of `netreap doctor` with the operator's
// settings: on request, and for the log when something is wrong.
package doctor

import (
	"time"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"
)

// Cell provides the *Doctor.
var Cell = cell.Module(
	"doctor",
	"Diagnoses faults",

	cell.Config(Config{DoctorInterval: 10 * time.Minute}),
	cell.Provide(newDoctor),
	cell.Invoke(func(*Doctor) {}),
)

// Config holds what only the checks need to know.
type Config struct {
	DoctorInterval time.Duration
	CNIPath        string
	CNIConfigDir   string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.Duration("doctor-interval", c.DoctorInterval, "the time between the operator's checks of itself; 0 for none")
	flags.String("cni-path", c.CNIPath, "the Nomad client's cni_path, for the checks (default: ask Nomad, else /opt/cni/bin)")
	flags.String("cni-config-dir", c.CNIConfigDir, "the Nomad client's cni_config_dir, for the checks (default: ask Nomad, else /opt/cni/config)")
}
