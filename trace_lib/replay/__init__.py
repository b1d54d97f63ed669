"""Scheduling a window of a store again: the model, its calibration, and its answers."""
