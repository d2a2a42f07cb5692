"""Seeded random graphs, held against NumPy. `python -m random_graphs --help`, from tests/python, says how."""
