"""Figures and the HTML page, drawn from saved results only."""

from custom.reports.check import write_check
from custom.reports.report import Report

__all__ = ["Report", "write_check"]
