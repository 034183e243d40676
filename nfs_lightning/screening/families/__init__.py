"""The kinds of response: means, quantiles, cases, classes and censored times."""
