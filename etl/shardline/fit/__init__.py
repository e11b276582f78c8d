"""The transform: what it is fitted to (`recipe`, free of TensorFlow) and its TFT graph."""
