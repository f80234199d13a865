"""What a model takes. This comes from the data, not from the recipe."""

from dataclasses import dataclass

from tfspk.config.params import Params


@dataclass(frozen=True)
class Inputs:
    """Attributes:
    feature_width: Set for a model trained on features of unknown origin, which therefore takes
        features. None for one that takes waveforms.
    channels: Of the waveforms, or how many signals lie side by side in the features.
    """

    feature_width: int | None = None
    channels: int = 1

    def signals(self, params: Params) -> int:
        takes_stereo = self.feature_width is None and self.channels == 2
        return self.channels + (takes_stereo and params.features.channels == "difference")

    def width(self, params: Params) -> int:
        """Of the features, before any are selected."""
        return self.feature_width or params.frontend.width * self.signals(params)

    @property
    def waveform_shape(self) -> tuple[int, ...]:
        """The axes that follow `[batch, samples]`."""
        return (self.channels,) if self.channels > 1 else ()

    def is_waveform(self, shape: tuple[int | None, ...]) -> bool:
        """Tells a batch of waveforms from a batch of features, which are always wider."""
        return self.feature_width is None and tuple(shape[2:]) == self.waveform_shape

    def describe(self) -> str:
        if self.feature_width is not None:
            return f"features {self.feature_width} wide"
        return "mono audio" if self.channels == 1 else f"audio of {self.channels} channels"
