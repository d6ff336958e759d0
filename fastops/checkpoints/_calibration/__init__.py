"""All that runs a model: calibrated rounding, and measures of how far two models differ.

transformers runs the model, one block at a time. Only `options` and `results` import without it.
"""
