"""What is said of a design and its run: `check`, diagnostics, other designs and the report's page."""
