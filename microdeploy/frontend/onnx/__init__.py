"""ONNX to Relax: layers and integer arithmetic of our own, and the rest through TVM."""
