"""The sizes of the two models that scaling.py trains, in Keras and in PyTorch alike."""

WORDS, LENGTH, WIDTH, HEADS, BLOCKS = 1000, 64, 256, 4, 4
SIDE, CHANNELS, HIDDEN = 32, (32, 64, 128, 256), 1024
CLASSES = 10
ROWS_A_WORKER = {"transformer": 8, "convnet": 64}
STEPS, EPOCHS = 4, 4  # The first epoch traces, and the fastest of the others counts.
