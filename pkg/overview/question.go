package overview

import "errors"

type badQuestion struct{ error }

func (b badQuestion) Unwrap() error { return b.error }

// BadQuestion marks an error as the asker's mistake, such as a name that means nothing. Its message stays the same.
func BadQuestion(err error) error { return badQuestion{err} }

// IsBadQuestion tells the asker's mistake from a failure that may pass, such as a store that is away.
func IsBadQuestion(err error) bool { return errors.As(err, new(badQuestion)) }
