"""Users' `.tflite` files: reading them, their work, their inputs and their reference."""
