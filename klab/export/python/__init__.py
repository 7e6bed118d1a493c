"""Joins Python modules into one, without running them: only the statements in use, under names that cannot clash."""
