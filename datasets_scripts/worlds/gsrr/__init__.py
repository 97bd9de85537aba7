"""GSRR, gSCAN's spatial relation splits: its language and rules, its scenes, and its splits."""
