"""ReaSCAN: its language and rules, its commands and scenes, and its splits."""
