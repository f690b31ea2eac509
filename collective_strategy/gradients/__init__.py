"""How gradients are added up, compressed and reduced, for every API of the package."""
