"""The shortcut audit and its verdict."""
