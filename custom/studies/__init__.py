"""Cross-validation and ablation: workflows that run bundles."""
