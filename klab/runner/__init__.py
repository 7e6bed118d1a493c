"""Drives workers through the cases of a command, and fills in its record. Never imports torch."""
