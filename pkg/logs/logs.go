// Package logs sends slog records, which Hive and Cilium write, to logrus.
package logs

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"time"

	"github.com/sirupsen/logrus"
)

// New returns a logger that writes to out as "text" or "json".
func New(out io.Writer, format string, debug bool) (*slog.Logger, error) {
	sink := logrus.New()
	sink.SetOutput(out)
	switch format {
	case "text":
		// With colours, logrus prints a message's control characters raw.
		sink.SetFormatter(&logrus.TextFormatter{DisableColors: true, TimestampFormat: timeFormat})
	case "json":
		sink.SetFormatter(&logrus.JSONFormatter{TimestampFormat: timeFormat})
	default:
		return nil, fmt.Errorf("log format %q: use text or json", format)
	}
	if debug {
		sink.SetLevel(logrus.DebugLevel)
	}
	return slog.New(handler{sink: sink, repeats: &repeats{}}), nil
}

const timeFormat = "2006-01-02T15:04:05.000Z07:00"

type handler struct {
	sink    *logrus.Logger
	repeats *repeats
	fields  logrus.Fields
	group   string
}

func level(l slog.Level) logrus.Level {
	switch {
	case l >= slog.LevelError:
		return logrus.ErrorLevel
	case l >= slog.LevelWarn:
		return logrus.WarnLevel
	case l >= slog.LevelInfo:
		return logrus.InfoLevel
	}
	return logrus.DebugLevel
}

func (h handler) Enabled(_ context.Context, l slog.Level) bool {
	return h.sink.IsLevelEnabled(level(l))
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	fields := make(logrus.Fields, len(h.fields)+record.NumAttrs())
	maps.Copy(fields, h.fields)
	record.Attrs(func(attr slog.Attr) bool {
		add(fields, h.group, attr)
		return true
	})
	if record.Level >= slog.LevelWarn {
		skipped, due := h.repeats.due(fmt.Sprint(record.Message, fields), record.Time)
		if !due {
			return nil
		}
		if skipped > 0 {
			fields["repeated"] = skipped
		}
	}
	h.sink.WithFields(fields).WithTime(record.Time).Log(level(record.Level), record.Message)
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	fields := logrus.Fields{}
	maps.Copy(fields, h.fields)
	for _, attr := range attrs {
		add(fields, h.group, attr)
	}
	h.fields = fields
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	if name != "" {
		h.group += name + "."
	}
	return h
}

func add(fields logrus.Fields, group string, attr slog.Attr) {
	value := attr.Value.Resolve()
	switch value.Kind() {
	case slog.KindGroup:
		for _, member := range value.Group() {
			add(fields, group+attr.Key+".", member)
		}
	case slog.KindDuration:
		fields[group+attr.Key] = value.Duration().Round(time.Microsecond).String()
	default:
		fields[group+attr.Key] = value.Any()
	}
}
