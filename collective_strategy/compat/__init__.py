"""What depends on the versions of TensorFlow and Keras: their private names, and our patches."""
