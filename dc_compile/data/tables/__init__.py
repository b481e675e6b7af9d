"""Read a chemist's file as a table with a column of SMILES, however it was saved."""
