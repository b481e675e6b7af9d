"""Packed graphs, batches and labels, in NumPy. Nothing here imports DeepChem."""
