"""The dispatcher: validate, plan the layout, choose a back end, find the kernel, run it."""
