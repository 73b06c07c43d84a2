"""Plain torch modules, which know nothing of files, configs or engines."""

from custom.networks.wrappers import AllOutputs

__all__ = ["AllOutputs"]
