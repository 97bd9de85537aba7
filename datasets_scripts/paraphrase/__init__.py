"""Rewording a benchmark's instructions, from a bank of patterns or with a language model."""
