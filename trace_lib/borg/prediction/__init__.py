"""Predicting the outcome of a job from what was known at its submission."""
