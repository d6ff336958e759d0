"""The public functions: their types, options and documentation."""
