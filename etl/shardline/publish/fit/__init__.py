"""Builds a recipe's graph with TensorFlow Transform."""
