"""Gives a model of transformers the inputs and outputs of its usual ONNX export.

Plain tensors also let the exported program be loaded without transformers.
"""

from collections.abc import Sequence

from torch import Tensor, nn


class _Encoder(nn.Module):
    def __init__(self, model: nn.Module, outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.outputs = model, tuple(outputs)

    def _run(self, **inputs: Tensor) -> dict[str, Tensor]:
        found = self.model(**inputs)
        return {name: found[name] for name in self.outputs}


class TextEncoder(_Encoder):
    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> dict[str, Tensor]:
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self._run(input_ids=input_ids, attention_mask=attention_mask, **segments)


class ImageEncoder(_Encoder):
    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        return self._run(pixel_values=pixel_values)
