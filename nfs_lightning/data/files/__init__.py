"""File formats, and the conventions by which people and programs save tables in them."""
