"""Training and scoring the prostate networks."""
