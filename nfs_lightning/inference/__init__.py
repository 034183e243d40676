"""Test statistics, calibration, likelihood-based selection and metrics."""
