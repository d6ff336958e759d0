"""The CPU's kernels for scans and moving windows."""
