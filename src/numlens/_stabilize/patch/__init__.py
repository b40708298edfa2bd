"""A repair as a change to the user's source: ``writing`` makes it, and ``subject`` tries it."""
