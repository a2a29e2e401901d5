"""Jacobian lenses: reading their files, and drawing random ones."""
