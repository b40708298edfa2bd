"""From a wrong result back to the operation that made it wrong."""
