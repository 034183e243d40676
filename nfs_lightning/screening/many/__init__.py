"""Screening many responses at once. Start at `many_method.py`."""
