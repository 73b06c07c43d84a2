"""Figures and the HTML page, drawn from saved results only."""
