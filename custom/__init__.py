"""The library behind the clinical-bundles MONAI bundles. Research software, not a medical device."""

__version__ = "0.3.0"
