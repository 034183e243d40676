"""A block's features, and the score tests and effects that they give."""
