import numpy as np

from tfspk.embedding.embedder import Chunk, run_in_batches


def test_a_gpu_meets_few_shapes_and_every_piece_gets_its_own_answer():
    """As many clips as VoxCeleb1-O has, as long, and in the groups that extraction reads."""
    sizes = np.minimum(400 + np.random.default_rng(0).exponential(420, 4874), 2000).astype(int)
    shapes, padded, answers = set(), [], {}

    def network(inputs, lengths, rows):
        shapes.add(inputs.shape)
        padded.append(inputs.size)
        return {"found": np.column_stack([inputs.sum(axis=1), lengths, rows])}

    extra = {"rows": np.arange(len(sizes))}
    for rows in np.array_split(np.argsort(-sizes), 21):
        pieces = [Chunk(row, 0, sizes[row]) for row in rows]
        done = run_in_batches(network, lambda x: np.ones(x.size), pieces, 12_000, extra, True)
        for batch, outputs in done:
            answers |= dict(zip(batch, outputs["found"].tolist(), strict=True))
    assert answers == {Chunk(row, 0, size): [size, size, row] for row, size in enumerate(sizes)}
    assert len(shapes) <= 30 < 300 < len(padded)
    assert sum(padded) < 1.15 * sizes.sum()
