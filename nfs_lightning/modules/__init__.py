"""The Lightning modules, their heads and their smoothing."""
