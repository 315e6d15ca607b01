"""Checkpoints, the predictor base class, and algorithms that several tasks share."""
