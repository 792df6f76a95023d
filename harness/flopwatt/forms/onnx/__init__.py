"""Users' ONNX files: reading them, their shapes and work, their inputs and their reference."""
