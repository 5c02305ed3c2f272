"""Ray Tune with Optuna: regularization grids, ensemble weights and sweeps."""
