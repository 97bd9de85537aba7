"""Turning a benchmark's published files, or a user's own, into a data set."""
