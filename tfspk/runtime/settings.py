"""How a model is run on an utterance. No TensorFlow."""

from dataclasses import dataclass

from tfspk.base.errors import UserError


@dataclass(frozen=True)
class Settings:
    """The names are those of tf-kaldi-speaker's extraction flags. Sizes are in frames.

    Attributes:
        chunk_size: The most that the network sees at once, which bounds the memory.
        min_chunk_size: A shorter utterance gets no embedding. With its mean removed, one of a
            frame or two would match every other such utterance.
        vad: Whether to cut out pauses first. None follows the model's calibration.
        normalize: Scale each chunk's embedding, and their mean, to length 1.
    """

    chunk_size: int = 2000
    min_chunk_size: int = 25
    vad: bool | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        if self.min_chunk_size < 1:
            raise UserError(f"--min-chunk-size is {self.min_chunk_size}. Give 1 or more frames.")
        if self.chunk_size < self.min_chunk_size:
            raise UserError(
                f"--chunk-size is {self.chunk_size}. It counts frames, commonly 100 a second, "
                f"and must be at least {self.min_chunk_size}."
            )
