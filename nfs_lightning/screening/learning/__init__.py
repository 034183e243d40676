"""The one training loop, and the trunks that it trains or that a user brings."""
