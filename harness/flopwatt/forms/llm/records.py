"""What a language model's case carries to its workers."""

from pathlib import Path

from msgspec import Struct, json

from flopwatt.backends.base import GGUF as GGUF
from flopwatt.core.plan.records import Case
from flopwatt.forms.llm.shape import Shape

FORM = "llm"
PREFILL, DECODE = "prefill", "decode"
# The values of `Device.decoder_format` that flopwatt itself can supply.
TRANSFORMERS, ONNX = "transformers", "onnx"


class LanguageModel(Struct, frozen=True, kw_only=True):
    """A model as the user gave it."""

    # For messages.
    name: str
    folder: str
    # The names of a GGUF model's files in that folder: one, unless it is split.
    parts: tuple[str, ...] = ()
    # `TRANSFORMERS`, `ONNX` or `GGUF`.
    format: str
    # Equal for the same settings and weights, wherever they came from.
    digest: str
    # Set where the folder holds no weights: they are then random, from this seed.
    seed: int | None = None
    # fp32 for a Hugging Face folder, whatever its weights are saved in. The others have their own.
    precision: str = "fp32"
    # The commit of a model that came from a hub.
    revision: str | None = None
    vocabulary: int
    # The longest sequence that it takes, where it says so.
    positions: int | None
    parameters: int | None
    # For ONNX and GGUF: all its weights, the bits of each that it multiplies, and the precision of
    # its cache.
    stored_bytes: int | None = None
    weight_bits: float | None = None
    floats: str | None = None
    # For GGUF, as in `Ran`.
    weight_type: str | None = None
    group_size: int | None = None
    # A hub model whose weights were not downloaded, since they could not fit.
    absent: bool = False
    # None where the architecture is not understood.
    shape: Shape | None = None

    @property
    def path(self) -> Path:
        """What a runtime opens: the folder, or the first part."""
        return Path(self.folder, *self.parts[:1])

    @property
    def files(self) -> list[Path]:
        return [Path(self.folder, part) for part in self.parts]


class Text(Struct, frozen=True, kw_only=True):
    """The tokens that a model is run on."""

    # Those of the timed call and its check. They never depend on --samples.
    timed: tuple[int, ...]
    # Those of the alphabet, with which each timed sequence ends.
    letters: tuple[int, ...] = ()
    # Those that fidelity is judged on: sequences of equal length.
    chunks: tuple[tuple[int, ...], ...]
    # They were drawn from a seed.
    made_up: bool


class Step(Struct, frozen=True, kw_only=True):
    """The timed call: `tokens` more for each of `batch` sequences, which already hold `depth`."""

    model: LanguageModel
    text: Text
    phase: str
    batch: int
    # 0 in prefill.
    depth: int
    # The prompt's length in prefill, and 1 in decode.
    tokens: int

    @property
    def length(self) -> int:
        """Of each sequence after the call."""
        return self.depth + self.tokens


class Version(Struct, frozen=True, kw_only=True):
    """What `Form.convert` hands to `Form.ready`."""

    # The model in the target's `decoder_format`. For GGUF it is a file.
    folder: str
    # Set where that folder holds no weights.
    seed: int | None
    # What the outputs should be.
    reference: bytes


def step_of(case: Case) -> Step:
    return json.decode(case.details, type=Step)
