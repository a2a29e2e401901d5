"""Finding a model, loading it, and extracting what the later stages need from it."""
