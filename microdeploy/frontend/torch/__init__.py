"""`torch.export` programs to Relax, by the same walk as ONNX and through TVM's importer."""
