"""The lane-wise IR, and the lowering of all arithmetic to it. Knows no back end."""
