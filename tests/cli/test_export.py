import pytest

import tidl
from tests import sample_files
from tests.cli.invocation import invoke, records, refusal


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_an_imported_model_is_exported_and_runs_alike(suffix, tmp_path):
    model = sample_files.write_classifier(tmp_path / "float.onnx")
    photo, *_ = sample_files.write_photos(tmp_path / "photos")
    saved, exported, labels = (tmp_path / x for x in ("m.tidl", f"m.{suffix}", "labels.txt"))
    labels.write_text("\n".join(sample_files.LABELS))
    calibration = ("--calibration", photo.parent, "--scale", "1/255", "--portable")
    assert invoke("import", model, "-o", saved, *calibration).status == 0
    outcome = invoke("export", saved, "-o", exported, "--labels", labels, "--top", 2)
    assert (outcome.status, outcome.err) == (0, "")
    assert f"Wrote {exported}" in outcome.out and "labels: 10" in outcome.out
    assert tidl.load(exported).preprocessing == tidl.Preprocessing(scale=1 / 255)
    (ours,), (theirs,) = records(exported, photo), records(saved, photo, "--labels", labels)
    assert [x["label"] for x in ours["classes"]] == [x["label"] for x in theirs["classes"][:2]]


def test_another_suffix_is_refused(tmp_path):
    model = sample_files.write_classifier(tmp_path / "float.onnx")
    assert ".onnx or .tflite" in refusal("export", model, "-o", tmp_path / "m.bin")
