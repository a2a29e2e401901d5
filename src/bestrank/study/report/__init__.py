"""What a reader sees: figures, summaries, the explorer and the report page."""
