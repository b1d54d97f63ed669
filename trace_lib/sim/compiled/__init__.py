"""The accelerator: a part of the model of `sim/engine.py`, compiled with Numba. Private.

It knows CPU, memory and disk, priorities, outages, a time per decision and a horizon, and it alone
has CloudSimPy's clock. `sim/acceleration.py` says which runs it takes. Import it only when one
begins. `setup.initial_state` turns a scenario into a `State` of plain arrays. `builtin` and
`backfill` run a `Scheduler` on it, and `stepping` lets any other code take one decision at a time.
"""
