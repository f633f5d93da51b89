"""What `tidl run` does, from Python."""

import numpy as np

import tidl
from tests.cli.test_decoding import giving
from tests.sample_files import write_photo
from tidl.vision.decoding import Decoder
from tidl.vision.run_files import RunFiles
from tidl.vision.sources import Sources


def test_a_folder_of_photos_becomes_boxes_and_pictures(tmp_path):
    model = giving(
        tmp_path / "m.onnx", scores=[[[0.1, 0.75], [0, 0.1]]], boxes=[2 * [[0.25, 0.5, 0.5, 1]]]
    )
    for name, side in (("a", 100), ("b", 200), ("c", 300)):
        write_photo(tmp_path / f"in/{name}.png", np.zeros((side, side, 3), np.uint8))
    sources = Sources([tmp_path / "in"], tidl.load(model), {"scale": 1}, limit=2)
    decoder = Decoder(sources.network, boxes="yxyx")
    found = {}
    with (
        tidl.Session(decoder.network) as session,
        RunFiles(sources.network, {}, tmp_path / "out", None) as files,
    ):
        for frame, result in decoder.stream(session, sources.frames()):
            found[frame.path.stem] = [(x.number, x.score, x.box) for x in result.predictions]
            files.write(frame, result)
    assert sources.count() == 2
    assert found == {"a": [(1, 0.75, (50, 25, 100, 50))], "b": [(1, 0.75, (100, 50, 200, 100))]}
    assert sorted(x.name for x in (tmp_path / "out").iterdir()) == [
        "a.annotated.png",
        "b.annotated.png",
    ]
