"""Variable screening with calibrated p-values."""
