"""The one graph of array operations: its nodes, and the planner that cuts it into kernels."""
