"""What a model takes. This comes from the data, not from the recipe."""

from dataclasses import dataclass

from tfspk.config.params import Params


@dataclass(frozen=True)
class Inputs:
    """The input of a model: waveforms, or features that tfspk cannot compute."""

    feature_width: int | None = None  # None for a model that takes waveforms.
    channels: int = 1  # The number of audio channels, or of signals side by side in the features.

    def signals(self, params: Params) -> int:
        """The number of signals side by side in the features, with any left minus right."""
        takes_stereo = self.feature_width is None and self.channels == 2
        return self.channels + (takes_stereo and params.features.channels == "difference")

    def width(self, params: Params) -> int:
        """The width of the features, before `features.selected_dim` applies."""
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
