"""The engine, compiled with Numba. Start at `model.py`.

`model` says what happens to work, and `rules` what a `Scheduler` does about it. `setup` turns a
scenario into the arrays of `state`, and `driver` runs them and answers for a user's functions.
Every function that an `entry_point` calls is compiled with it, and so can allocate nothing.
With NUMBA_DISABLE_JIT=1 the same source runs as plain Python, for a debugger.
"""
