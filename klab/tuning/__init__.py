"""Tuned routes and presets, and the search that finds them. `routes`, `routing` and `presets` only read."""
