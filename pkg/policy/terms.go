package policy

// Terms lists all that the selector demands, in a fixed order, with each key spelled "source:key".
func (s Selector) Terms() []Expression { return s.terms() }
