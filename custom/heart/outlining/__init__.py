"""From a cine and a network to masks: find the heart, outline it there, and make the frames agree."""
