description: C2AE for 5 s clips, with half the mel bands, for a minute on a CPU
extends: c2ae
data: {min_frames: 157, max_frames: 157}
frontend: {n_mels: 64}
encoder: {hop: 5}
train: {max_epochs: 50}
