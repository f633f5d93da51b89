"""Session and its streams."""
