"""Resemblyzer's voice encoder, whose settings are constants of its package."""

from tfspk.config.encoders import Dvector
from tfspk.importing.checkpoint import Checkpoint
from tfspk.importing.mapping import Converted, WeightMap

_BANDS = 40
_SECTIONS = {
    "frontend": {
        "type": "mel",
        "n_fft": 400,
        "n_mels": _BANDS,
        "pad_mode": "constant",
        "scale": "linear",
        "min_level_db": -30,
    },
    # Resemblyzer trims silence with WebRTC's detector, which no graph can hold. These values make
    # the energy detector agree with it best on training speech.
    "features": {
        "normalize": "none",
        "vad": {
            "energy": "sum",
            "energy_threshold": -2.5,
            "energy_mean_scale": 0.5,
            "frames_context": 15,
            "proportion_threshold": 0.15,
        },
    },
    "encoder": {"type": "dvector"},
    "pooling": {"type": "mean"},
    "embedding": {"size": None, "length": 1},
}


def convert(checkpoint: Checkpoint) -> Converted:
    mapping, units = WeightMap(checkpoint, "Resemblyzer's GE2E LSTM"), Dvector.units
    # PyTorch and Keras put the four gates in the same order.
    for i in range(Dvector.layers):
        inputs = mapping.take(f"lstm.weight_ih_l{i}", 4 * units, units if i else _BANDS)
        state = mapping.take(f"lstm.weight_hh_l{i}", 4 * units, units)
        biases = [mapping.take(f"lstm.bias_{part}_l{i}", 4 * units) for part in ("ih", "hh")]
        layer = {"kernel": inputs.T, "recurrent_kernel": state.T, "bias": biases[0] + biases[1]}
        mapping.weights |= {f"encoder/layer{i + 1}/{name}": array for name, array in layer.items()}
    mapping.linear("linear", "encoder/projection", Dvector.output_channels, units)
    return mapping.finish(
        _SECTIONS, f"Resemblyzer's ({_BANDS} mel bands)", ignored=("similarity_",)
    )
