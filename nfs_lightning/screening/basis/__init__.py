"""What is held fixed, the projection off it, and the variables and curves that are projected."""
