"""A run's folder: settings, result files, export as a bundle, tracking."""
