"""Induce grammars from training pairs, by greedily shortening their description."""
