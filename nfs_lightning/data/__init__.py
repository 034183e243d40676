"""Reading tables, factors, the DataModule and simulators."""
