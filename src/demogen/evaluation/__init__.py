"""Scoring a model on a data set, and the results that come of it."""
