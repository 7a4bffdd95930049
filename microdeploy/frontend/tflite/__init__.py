"""TensorFlow Lite files to Relax."""
