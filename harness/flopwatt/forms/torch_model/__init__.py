"""Users' PyTorch models, on torch and, through ONNX, on other runtimes."""
