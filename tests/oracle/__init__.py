"""What the results should be, worked out without any of fastops' code or tables.

formats     the number formats, and what each code means
casts       one value at a time, in `int` and `Fraction`: the definition
arrays      the same casts on whole arrays, quick enough for sweeps
operators   promotion and the elementwise operators
samples     inputs at which casts and operators go wrong
"""
