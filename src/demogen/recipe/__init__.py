"""A run: its settings, its folder, and its stages in order."""
