"""Lenses: the identity, matrices from a user or a file, and random draws."""
