"""`Predictor` skips work, and gives what the whole network does."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests.onnx_models import Model, oracle
from tidl.vision.sparse_head import _Grid

HEIGHT, WIDTH, CHANNELS, BINS = 192, 320, 8, 4
# Three 3x3 convolutions reach three cells past a core of four.
WINDOW = (10, 10)
RECIPE = tidl.Preprocessing(scale=1 / 255)


def detector(folder, joined=False, keypoints=False, mixing=None, window=None):
    """Like YOLOv8's head. An anchor's scores pass where its cell is red or green."""
    m, branches, grids = Model(), [], []
    x = m.input((1, 3, HEIGHT, WIDTH))
    for stride in (8, 16, 32):
        cells = m.AveragePool(x, kernel_shape=[stride] * 2, strides=[stride] * 2)
        features = m.Relu(m.conv(cells, 3, CHANNELS))
        gains = np.float32([[12, 0, 0], [0, 12, 0]]).reshape(2, 3, 1, 1)
        logits = m.Conv(cells, gains, np.float32([-9, -9]))

        def branch(outputs, y=features, stride=stride):
            for _ in range(2):
                y = m.conv(y, CHANNELS, CHANNELS, **window or {})
                y = m.Mul(y, m.Sigmoid(y))
            y = m.Mul(y, m.GlobalAveragePool(y)) if mixing == "pixels" else y
            y = m.Add(m.Relu(y), m.normal(HEIGHT // stride, 1)) if mixing == "rows" else y
            return m.conv(y, CHANNELS, outputs, (1, 1))

        branches.append([branch(4 * BINS), logits, *([branch(6)] if keypoints else [])])
        rows, columns = np.indices((HEIGHT // stride, WIDTH // stride)).reshape(2, -1)
        grids.append([columns + 0.5, rows + 0.5, np.full(len(rows), stride)])

    def flat(maps):
        return m.Concat(*(m.Reshape(y, [0, 0, -1]) for y in maps), axis=2)

    if joined:
        both = flat(m.Concat(*maps[:2], axis=1) for maps in branches)
        bins, scores = m.Split(both, [4 * BINS, 2], axis=1, outputs=2)
    else:
        bins, scores = (flat(maps[at] for maps in branches) for at in (0, 1))
    shares = m.Transpose(m.Reshape(bins, [1, 4, BINS, -1]), perm=[0, 2, 1, 3])
    shares = m.Softmax(shares, axis=3 if mixing == "anchors" else 1)
    reach = m.Conv(shares, np.arange(BINS, dtype=np.float32).reshape(1, BINS, 1, 1))
    reach, grid = m.Reshape(reach, [1, 4, -1]), np.hstack(grids)[None]
    before, after = (m.Slice(reach, [at], [at + 2], [1]) for at in (0, 2))
    boxes = m.Concat(m.Add(grid[:, :2], m.Sub(after, before)), m.Add(before, after), axis=1)
    pieces = [m.Mul(boxes, grid[:, 2]), m.Sigmoid(scores)]
    if keypoints:
        pieces.append(m.Add(m.Mul(m.Sigmoid(flat(maps[2] for maps in branches)), 99.0), 5.0))
    return m.save(folder, m.Concat(*pieces, axis=1))


def photo(seed, spots):
    """Dim noise with bright squares, the first four in the corners."""
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 100, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
    corners = [(0, 0), (0, 38), (22, 0), (22, 38)]
    for y, x in [*corners[seed % 4 :][:1], *rng.integers(0, (23, 39), (spots, 2))][:spots]:
        square = image[y : y + rng.integers(1, 6), x : x + rng.integers(2, 6), rng.integers(1, 3)]
        square[:] = rng.integers(220, 256, square.shape)
    return image.repeat(8, 0).repeat(8, 1)


def predictor(model, **settings):
    return tidl.Predictor(
        model, preprocessing=RECIPE, head="yolov8", overlap=1, max_boxes=9999, **settings
    )


def peers_table(path, image, model):
    return oracle(path, tidl.preprocess(image, model.network))[model.network.output_names[0]]


def assert_gives(result, table, tolerance):
    rows = table[0].T[table[0, 4:6].max(0) >= 0.25]
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    corners = corners.clip(0, 2 * (WIDTH, HEIGHT))
    assert len(result) == len(rows)
    if len(rows):
        gaps = np.abs(result.boxes[:, None] - corners).max(2)
        assert max(gaps.min(0).max(), gaps.min(1).max()) < tolerance
        if result.keypoints is not None:
            points = rows[gaps.argmin(1), 6:].reshape(-1, 3, 2)
            np.testing.assert_allclose(result.keypoints[..., :2], points, atol=tolerance)


@pytest.fixture
def sizes(monkeypatch):
    """Those of the windows that ran."""
    seen, run = [], _Grid._run

    def recording(self, values, corner, size, plan):
        seen.append(size)
        return run(self, values, corner, size, plan)

    monkeypatch.setattr(_Grid, "_run", recording)
    return seen


@pytest.mark.parametrize("form", [{}, {"joined": True}, {"keypoints": True}])
def test_windows_give_the_peers_boxes(tmp_path, sizes, form):
    path = detector(tmp_path, **form)
    with predictor(path, **({"keypoints": (3, 2)} if "keypoints" in form else {})) as model:
        assert not len(model(photo(0, 0))) and not sizes
        for seed, spots in enumerate([1, 1, 1, 1, 2, 3, 3, 3, 3, 60]):
            image = photo(seed, spots)
            result, table = model(image), peers_table(path, image, model)
            assert len(result) > 0
            assert_gives(result, table, 0.01)
    assert sizes.count(WINDOW) > 10 and sizes.count((24, 40)) == 1


def test_windows_allow_for_dilation_and_uneven_pads(tmp_path, sizes):
    window = {"kernel": (2, 2), "dilations": [2, 1], "pads": [0, 1, 2, 0]}
    path = detector(tmp_path, window=window)
    with predictor(path) as model:
        for image in (photo(seed, 2) for seed in range(6)):
            assert_gives(model(image), peers_table(path, image, model), 0.01)
    assert (14, 14) in sizes


def test_a_score_at_the_threshold_passes_as_it_does_in_the_whole_table(tmp_path, sizes):
    path, image = detector(tmp_path), photo(1, 3)
    with predictor(path, threshold=0.01) as whole:
        scores = whole(image).scores
    for threshold in scores[scores > 0.25][::2]:
        with predictor(path, threshold=float(threshold)) as model:
            assert len(model(image)) == np.count_nonzero(scores >= threshold)
    assert WINDOW in sizes


def test_scores_pass_as_a_table_of_bytes_rounds_them(tmp_path):
    network, image = tidl.load(detector(tmp_path)), photo(1, 3)
    network = network.rebuilt(network.layers, [replace(*network.outputs, dtype=np.uint8, scale=1)])
    with predictor(network, threshold=0.95) as model, tidl.Session(network) as session:
        (table,) = session.run(tidl.preprocess(image, model.network))
        assert len(model(image)) == table[0, 4:].max(0).sum() > 0


@pytest.mark.parametrize("mixing", ["pixels", "anchors", "rows"])
def test_a_head_that_mixes_its_anchors_runs_whole(tmp_path, sizes, mixing):
    path, image = detector(tmp_path, mixing=mixing), photo(0, 2)
    with predictor(path) as model:
        assert_gives(model(image), peers_table(path, image, model), 0.01)
    assert not sizes


@pytest.mark.parametrize("joined", [False, True])
def test_a_quantized_models_results_are_its_sessions(tmp_path, sizes, joined):
    network, images = tidl.load(detector(tmp_path, joined)), [photo(at, 2) for at in range(8)]
    frames = [tidl.preprocess(image, network, RECIPE) for image in images]
    network = tidl.quantize(network, frames, min_agreement=0)
    np.save(tmp_path / "frame.npy", frames[0])
    with predictor(network) as model:
        results = [*model.stream(images[:6]), model(images[6]), model.submit(images[7]).result()]
        (stored,) = model.stream(tmp_path / "frame.npy")
    assert WINDOW in sizes and (24, 40) not in sizes
    results[0] = pickle.loads(pickle.dumps(results[0]))
    with tidl.Session(network) as session:
        for result, frame in zip([stored, *results], [frames[0], *frames], strict=True):
            (table,) = session.run(frame)
            assert_gives(result, table, 1e-4)
            np.testing.assert_array_equal(result.outputs[network.output_names[0]], table)
