"""Studies: the only part that knows a frozen design, its run's folder, the notebooks and the report."""
