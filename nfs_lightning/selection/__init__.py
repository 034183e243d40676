"""The selection method of Jiang, Liang and Wang. `method.py` reads as its steps."""
