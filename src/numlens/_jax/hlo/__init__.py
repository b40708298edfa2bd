"""Reading StableHLO, HLO and ``jax.export`` artifacts.

``sources`` has jaxlib parse a module, in a process of its own. ``evaluation`` runs the result with
``lax`` while JAX traces it, by the rules of the files that are named for kinds of operation.
``builder`` then gives the graph its places and names. A module is untrusted: it is never compiled.
"""
