"""The rules that files and Python objects share: what a cell means, what labels a row, and what is a candidate."""
