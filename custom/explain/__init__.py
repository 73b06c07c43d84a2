"""Grad-CAM, saliency and counterfactuals."""

from custom.explain.grad_cam import Explained

__all__ = ["Explained"]
