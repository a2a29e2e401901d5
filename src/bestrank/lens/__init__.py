"""Jacobian lenses: reading them, drawing random ones, and fitting new ones."""
