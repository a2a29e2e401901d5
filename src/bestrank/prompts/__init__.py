"""From a table of prompts to token ids, searched positions and probes."""
