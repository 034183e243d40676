"""The selection method of Jiang, Liang and Wang. `procedure.py` reads as its steps."""
