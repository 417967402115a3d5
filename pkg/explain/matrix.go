package explain

import (
	"context"
	"slices"
)

// Matrix is the access between every two of some peers.
type Matrix struct {
	// Ports holds each distinct set once. The first is the empty one.
	Ports []Ports
	// Cells[from][to] is an index into Ports. Rows that are equal may share memory.
	Cells [][]int32
}

// At lists the ports on which one peer may reach another, by their indexes.
func (m *Matrix) At(from, to int) Ports { return m.Ports[m.Cells[from][to]] }

// Matrix computes the access between the peers.
func (e *Engine) Matrix(ctx context.Context, peers []Peer) (*Matrix, error) {
	survey, err := NewSurvey(peers)
	if err == nil {
		err = survey.add(e.entries)
	}
	if err != nil {
		return nil, err
	}
	access, err := survey.Access(ctx, len(peers))
	if err != nil {
		return nil, err
	}
	return access.Peers(), nil
}

// At lists the ports on which one peer may reach another, by their indexes.
func (a *Access) At(from, to int) Ports { return a.Classes.At(int(a.Class[from]), int(a.Class[to])) }

// Peers is the access between every two peers.
func (a *Access) Peers() *Matrix {
	if len(a.Class) == len(a.Classes.Cells) {
		return &a.Classes
	}
	rows := slices.Clone(a.Classes.Cells)
	for c, toClasses := range rows {
		rows[c] = make([]int32, len(a.Class))
		for to, class := range a.Class {
			rows[c][to] = toClasses[class]
		}
	}
	m := &Matrix{Ports: a.Classes.Ports, Cells: make([][]int32, len(a.Class))}
	for from, class := range a.Class {
		m.Cells[from] = rows[class]
	}
	return m
}
