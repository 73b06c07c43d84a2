"""MedIDL, its encoders and its baselines."""
