"""A screen's result, with its plots and the words that explain it."""
