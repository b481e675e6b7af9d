"""Backends, modes and the cache. Nothing here imports DeepChem."""
