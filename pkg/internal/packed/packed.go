// Package packed is the format of large stored values: JSON in gzip, and that in base64 for a store that takes only text.
package packed

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
)

// Packer keeps its compressor from one value to the next, since that costs more to make than to use.
// The zero value is ready, and is not safe for concurrent use. T must be a type that always marshals.
type Packer[T any] struct{ compressor *gzip.Writer }

// Binary gives the value as JSON in gzip.
func (p *Packer[T]) Binary(value T) []byte {
	var packed bytes.Buffer
	if p.compressor == nil {
		p.compressor = gzip.NewWriter(&packed)
	} else {
		p.compressor.Reset(&packed)
	}
	// A T always marshals, and a buffer takes every write.
	_ = json.NewEncoder(p.compressor).Encode(value)
	_ = p.compressor.Close()
	return packed.Bytes()
}

// Text is Binary in base64.
func (p *Packer[T]) Text(value T) []byte {
	return base64.StdEncoding.AppendEncode(nil, p.Binary(value))
}

// FromBinary reads what Binary gave. JSON of more than limit bytes is an error.
func FromBinary[T any](data []byte, limit int64) (T, error) {
	return read[T](bytes.NewReader(data), limit)
}

// FromText reads what Text gave. JSON of more than limit bytes is an error.
func FromText[T any](data []byte, limit int64) (T, error) {
	return read[T](base64.NewDecoder(base64.StdEncoding, bytes.NewReader(data)), limit)
}

func read[T any](packed io.Reader, limit int64) (value T, err error) {
	expanded, err := gzip.NewReader(packed)
	if err == nil {
		err = json.NewDecoder(io.LimitReader(expanded, limit)).Decode(&value)
	}
	return value, err
}
