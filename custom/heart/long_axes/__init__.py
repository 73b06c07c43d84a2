"""The 2ch, 3ch and 4ch views: their landmarks, their measures, and how they and the stack prove each other."""
