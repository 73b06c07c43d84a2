"""Reading, checking and adapting weights."""
