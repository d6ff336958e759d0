"""`--size`: a format for each tensor, so that the whole fits and has the least error."""
