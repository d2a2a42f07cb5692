"""The graph after each pass."""

from pathlib import Path

from cli_support import call, refusal, save_model
from support import normal

GRAPH = "(float[N, 16] x) => (float[] y) { t = Transpose(w)  a = MatMul(x, t)  y = Relu(a) }"


def test_each_pass_leaves_a_file_in_order_though_the_engine_is_cached(in_tmp_path):
    build = "build", save_model(GRAPH, weights={"w": normal(16, 16)}), "--arch", "sm_87", "--precision", "fp16"
    call(*build, "-o", "model.smelt")
    call(*build, "--dump-ir", "some/folder")
    files = sorted(Path("some/folder").iterdir())
    stages = {path.stem.split("-", 1)[1]: path.read_text() for path in files}
    assert [int(path.name[:4]) for path in files] == list(range(len(files)))
    assert next(iter(stages)) == "model-start" and list(stages)[-1] == "gpu-kernels"
    assert "Transpose" in stages["model-start"] and "Transpose" not in stages["model-fold-constants"]
    assert "float16" not in stages["gpu-inline-all"] and "float16" in stages["gpu-narrow-storage"]


def test_a_folder_that_cannot_be_made(in_tmp_path):
    model = save_model(GRAPH, weights={"w": normal(16, 16)})
    assert "cannot make the folder" in refusal("build", model, "--device", "cpu", "--dump-ir", f"{model}/ir")
