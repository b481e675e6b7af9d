"""Exported models, and prediction from SMILES. Nothing here imports DeepChem."""
