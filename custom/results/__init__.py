"""What each task writes: tables, masks and pictures."""
