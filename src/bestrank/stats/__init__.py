"""From best-ranks to effects, tests and a verdict: pure functions on arrays and frames."""
