"""The response with no variable in it: its fit, and the variance, dependence and background of its noise."""
