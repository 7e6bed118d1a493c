"""Occupancy, timelines, Nsight Compute and what their numbers mean. Nothing here imports torch."""
