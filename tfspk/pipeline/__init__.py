"""Input through tf.data: sampling, crops, augmentation. A batch depends on (seed, step) alone."""
