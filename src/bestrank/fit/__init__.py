"""Fitting a Jacobian lens: corpus → one Jacobian a passage → their mean → a report on its quality."""
