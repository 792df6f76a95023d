"""Tiny `.tflite` files, written with LiteRT's flatbuffer schema."""

import itertools

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

# The scales of a quantised file, which hold inputs within ±4 and results within ±8.
INPUT_SCALE, RESULT_SCALE = 1 / 32, 1 / 16
# Neither is the middle of its type, so that ignoring one shows.
INPUT_ZERO, RESULT_ZERO = 3, -5


class Writer:
    """One subgraph, built a tensor and an op at a time."""

    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.operatorCodes, self.model.buffers = [], [schema.BufferT()]

    def tensor(self, name, shape, dtype="float32", scale=None, zero=0):
        """A size of -1 is dynamic. Several scales are one for each row."""
        tensor = schema.TensorT()
        tensor.name, tensor.shape = name, [abs(size) for size in shape]
        tensor.shapeSignature = list(shape) if -1 in shape else None
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = scales, [zero] * len(scales)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, name, values, scale=None, zero=0):
        index = self.tensor(name, values.shape, values.dtype, scale, zero)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def op(self, name, inputs, outputs, options=None, **fields):
        """`options` names a table such as `AddOptions`. A name that is no built-in op is custom."""
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode = name
        op.opcodeIndex, op.inputs, op.outputs = len(self.model.operatorCodes), inputs, outputs
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            op.builtinOptions = getattr(schema, f"{options}T")(**fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(op)

    def save(self, path, inputs, outputs, signature=None):
        """`signature` is the names of the inputs and of the outputs, as a converter adds them."""
        self.graph.inputs, self.graph.outputs = inputs, outputs
        if signature:
            maps = [
                [schema.TensorMapT(name, index) for name, index in zip(*pair, strict=True)]
                for pair in zip(signature, (inputs, outputs), strict=True)
            ]
            self.model.signatureDefs = [schema.SignatureDefT(*maps, "serving_default")]
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path


def weights(sizes=(16, 32, 8)):
    """Each layer's matrix, with a row for each result, and its bias."""
    random = np.random.default_rng(0)
    return [
        (
            (random.standard_normal((rows, columns)) / np.sqrt(columns)).astype(np.float32),
            (random.standard_normal(rows) / 4).astype(np.float32),
        )
        for columns, rows in itertools.pairwise(sizes)
    ]


def expected(x, sizes=(16, 32, 8)):
    """What `perceptron` computes, before any rounding."""
    *hidden, (last, last_bias) = weights(sizes)
    for matrix, bias in hidden:
        x = np.maximum(x @ matrix.T + bias, 0)
    return x @ last.T + last_bias


def perceptron(path, kind="float", batch=1, sizes=(16, 32, 8), signature=None):
    """Dense layers with ReLUs between, from `x` to `y`. A batch of -1 is dynamic.

    `kind` is `float`; `float16` or `dynamic` for weights alone in fp16 or int8; `int8` or `uint8`
    for integers throughout; or `int8_inside` for integers between a float input and output.
    """
    writer = Writer()
    integers = {"int8": "int8", "int8_inside": "int8", "uint8": "uint8"}.get(kind)
    middle = 128 if kind == "uint8" else 0

    def activation(name, size, scale, zero):
        if integers is None:
            return writer.tensor(name, (batch, size))
        return writer.tensor(name, (batch, size), integers, scale, zero + middle)

    wrapped = kind == "int8_inside"
    first = value = activation("x_int8" if wrapped else "x", sizes[0], INPUT_SCALE, INPUT_ZERO)
    if wrapped:
        first = writer.tensor("x", (batch, sizes[0]))
        writer.op("QUANTIZE", [first], [value])
    layers = weights(sizes)
    for number, (matrix, bias) in enumerate(layers):
        last = number == len(layers) - 1
        scale = float(np.abs(matrix).max() / 127)
        if kind == "float":
            stored = writer.constant(f"w{number}", matrix)
        elif kind == "float16":
            halves = writer.constant(f"w{number}_fp16", matrix.astype(np.float16))
            stored = writer.tensor(f"w{number}", matrix.shape)
            writer.op("DEQUANTIZE", [halves], [stored])
        else:
            rounded = (np.rint(matrix / scale) + middle).astype(integers or "int8")
            stored = writer.constant(f"w{number}", rounded, scale, middle)
        if integers:
            scale *= RESULT_SCALE if number else INPUT_SCALE
            added = writer.constant(f"b{number}", np.rint(bias / scale).astype(np.int32), scale)
        else:
            added = writer.constant(f"b{number}", bias)
        name = "y" if last and not wrapped else f"h{number}"
        result = activation(name, len(bias), RESULT_SCALE, RESULT_ZERO)
        writer.op(
            "FULLY_CONNECTED",
            [value, stored, added],
            [result],
            "FullyConnectedOptions",
            fusedActivationFunction=0 if last else schema.ActivationFunctionType.RELU,
        )
        value = result
    if wrapped:
        value, inner = writer.tensor("y", (batch, sizes[-1])), value
        writer.op("DEQUANTIZE", [inner], [value])
    return writer.save(path, [first], [value], signature)


def two_inputs(path, shape=(1, 8), signature=None):
    """`difference` is `a - b`, and `product` is `a * b`."""
    writer = Writer()
    a, b, difference, product = (
        writer.tensor(name, shape) for name in ("a", "b", "difference", "product")
    )
    writer.op("SUB", [a, b], [difference], "SubOptions")
    writer.op("MUL", [a, b], [product], "MulOptions")
    return writer.save(path, [a, b], [difference, product], signature)


def convolutions(path, size=8, channels=4, layers=1, batch=1):
    """3×3 convolutions with ReLUs, from `image` to `features`, both with their channels last."""
    writer, random = Writer(), np.random.default_rng(0)
    first = value = writer.tensor("image", (batch, size, size, 3))
    for number in range(layers):
        shape = (channels, 3, 3, channels if number else 3)
        kernel = random.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
        operands = [
            value,
            writer.constant(f"w{number}", kernel.astype(np.float32)),
            writer.constant(f"b{number}", np.zeros(channels, np.float32)),
        ]
        name = "features" if number == layers - 1 else f"h{number}"
        value = writer.tensor(name, (batch, size, size, channels))
        writer.op(
            "CONV_2D",
            operands,
            [value],
            "Conv2DOptions",
            strideW=1,
            strideH=1,
            fusedActivationFunction=schema.ActivationFunctionType.RELU,
        )
    return writer.save(path, [first], [value])


def custom(path, op="edgetpu-custom-op"):
    """One op that LiteRT has no kernel for, from uint8 to uint8, as Coral's compiler leaves it."""
    writer = Writer()
    x, y = (writer.tensor(name, (1, 16), "uint8", INPUT_SCALE, 128) for name in "xy")
    writer.op(op, [x], [y])
    return writer.save(path, [x], [y])
