"""Folders that need no table."""
