"""A TOSA graph against Arm's reference model."""

CASES = []
