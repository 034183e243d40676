"""From a Dataset to its factors and its Design, through the DataModule."""
