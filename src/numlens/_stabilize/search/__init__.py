"""Finding, checking and applying the rewrite that removes a fault."""
