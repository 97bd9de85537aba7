"""gSCAN: its language and rules, its scenes, and its splits."""
