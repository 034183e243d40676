"""The screening test of Fan, Wang and Zhao. `method.py` reads as its steps."""
