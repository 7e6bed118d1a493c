"""The experiment log under experiments/."""
