"""What a user's function does, as it happens: its kernel launches, in any language, and its torch operators."""
