"""The engine, compiled with Numba. Start at `model.py`.

`model` says what happens to work, and `rules` what a `Scheduler` does about it. `setup` turns a
scenario into the arrays of `state`, and `driver` runs them and answers for a user's functions.
With NUMBA_DISABLE_JIT=1 the same source runs as plain Python, for a debugger.
"""
