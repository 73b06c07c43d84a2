"""Cohorts from folders and tables, readers, splits, samplers and the phantom."""
