"""From residuals to best-ranks, under the readouts, the random draws and the decoys."""
