"""Watching a PyTorch program: ``labels`` follows each NaN, and ``watch`` sees what it reaches."""
