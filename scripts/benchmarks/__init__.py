"""The sections of the benchmark command, and the measurements that they share."""
