"""The user's own code: its lines, and what its functions refer to."""
