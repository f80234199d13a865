"""Has OpenAI's Whisper transcribe two speakers in turn, for the tests. Run it in the peers' Python.

    python tests/makers/whisper_reference.py DATA OUT

The weights are whisper-tiny's from Hugging Face, under the names that OpenAI's own class uses.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import whisper
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

NAMES = {
    **{"model.": "", "layers": "blocks", "fc1": "mlp.0", "fc2": "mlp.2"},
    **{"final_layer_norm": "mlp_ln", "_attn_layer_norm": "_attn_ln", "self_attn": "attn"},
    **{"encoder_attn": "cross_attn", "q_proj": "query", "k_proj": "key", "v_proj": "value"},
    **{"out_proj": "out", "embed_positions.weight": "positional_embedding"},
    **{"embed_tokens": "token_embedding", "encoder.layer_norm": "encoder.ln_post"},
    "decoder.layer_norm": "decoder.ln",
}


def main(data: Path, out: Path) -> None:
    weights = load_file(hf_hub_download("openai/whisper-tiny", "model.safetensors"))
    for old, new in NAMES.items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    model = whisper.Whisper(whisper.ModelDimensions(80, 1500, 384, 6, 4, 51865, 448, 384, 6, 4))
    model.load_state_dict(weights)
    speakers = sorted((data / "speech" / "dev").iterdir())[:2]
    clips = [soundfile.read(min(each.rglob("*.ogg")), dtype="float32")[0] for each in speakers]
    options = {"language": "en", "word_timestamps": True, "fp16": False, "temperature": 0}
    result = model.transcribe(np.concatenate(clips), **options)
    out.mkdir(parents=True, exist_ok=True)
    whisper.utils.get_writer("all", str(out))(result, "two.wav")
    (out / "change.txt").write_text(str(len(clips[0]) / 16_000))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
