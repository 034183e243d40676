"""Screen, retest and select, composed from the parts; sharding and checkpoints."""
