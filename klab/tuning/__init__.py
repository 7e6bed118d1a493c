"""Tuned routes and presets, and the search that finds them. Also graph replay, the knob of every variant."""
