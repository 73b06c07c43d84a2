"""MONAI dictionary transforms for cines, connectomes, brains and X-rays."""
