"""Run folders, the store that they share, and the execution of notebooks and jobs."""
