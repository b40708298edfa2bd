"""Watching a whole program for its first NaN or infinity that matters.

``command`` runs a script and ``block`` a ``with`` block. Both start a ``WatchSession``, which
starts ``for_jax`` or ``for_torch`` when the program imports that framework.
"""
