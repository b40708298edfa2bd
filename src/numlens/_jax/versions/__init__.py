"""What differs between JAX's releases: their equations, and their Python interface."""
