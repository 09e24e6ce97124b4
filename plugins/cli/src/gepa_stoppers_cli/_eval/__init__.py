"""`eval`: scores texts side by side, and evolves nothing."""
