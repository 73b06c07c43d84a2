"""Grad-CAM, saliency and counterfactuals."""
