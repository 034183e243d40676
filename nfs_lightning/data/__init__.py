"""One Dataset, built one way from files and objects. Reading never imports torch, so a fault is reported at once."""
