"""Has the workers load different batches of a `keras.utils.PyDataset`."""
