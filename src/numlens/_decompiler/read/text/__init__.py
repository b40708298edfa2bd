"""Reading a printed jaxpr."""
