"""Plots, the HTML report, result files and Weights & Biases."""
