"""Makes Keras's layers and optimizers work on sharded tables."""
