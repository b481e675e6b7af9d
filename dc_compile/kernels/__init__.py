"""Pure tensor functions. Nothing here imports DeepChem."""
