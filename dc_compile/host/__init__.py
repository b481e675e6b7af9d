"""Every touch of DeepChem's private members and versions."""
