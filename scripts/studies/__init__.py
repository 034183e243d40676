"""Simulation studies. Each function yields the rows of one table."""
