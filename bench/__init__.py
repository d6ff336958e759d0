"""The benchmark harness. Run `python -m bench --help` in the checkout."""
