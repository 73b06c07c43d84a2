"""Tables as people save them, and their rows as subjects."""
