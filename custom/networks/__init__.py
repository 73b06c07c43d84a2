"""Plain torch modules, which know nothing of files, configs or engines."""
