"""Who spoke when: finding the turns, their files, and their error rates."""
