description: The ID-conditioned auto-encoder, for anomalous machine sounds
task: {type: anomaly, max_fpr: 0.1}

# A crop is a whole 10 s clip, so that it is standardised as it will be when scored.
data: {min_frames: 313, max_frames: 313}
frontend: {type: mel, n_fft: 1024, hop_length: 512, n_mels: 128, power: 2, scale: db}
features: {normalize: level, variance: true}

encoder: {type: c2ae, window: 10, hop: 2, widths: [128, 64, 32, 16]}
embedding: {size: null}
objective:
  type: reconstruction
  widths: [128, 128, 128, 128]
  match_probability: 0.75
  non_match_target: 5
  classifier_weight: 0

optimizer: {type: adam, learning_rate: 0.01}
schedule: {type: step, factor: 0.94, every_epochs: 1}
train: {batch_size: 32, steps_per_epoch: 31, max_epochs: 100, select_by: last}
