"""Atomic files, locks, processes and resuming. Every layer uses these, and they know none of them."""
