"""What is asked once every variable has its p-value: signals, groups, pairs and curves."""
