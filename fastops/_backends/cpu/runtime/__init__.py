"""The code that is compiled once: outer loops, the thread pool and the entry points."""
