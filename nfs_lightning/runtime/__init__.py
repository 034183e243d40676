"""Blocks, devices, sharding, the journal, checkpoints and the quiet Trainer."""
