"""``numlens stabilize SCRIPT``: patches are found in the script's process, and tried by reruns."""
