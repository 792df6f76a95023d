from flopwatt.schema.run import Selection, Settings
from flopwatt.series.selections import selection_key
from support.records import run_of


def key(**fields):
    return selection_key(run_of(settings=Settings(selection=Selection(**fields))))


def test_the_folders_of_samples_and_variants_play_no_part():
    here = key(what="/a/net.onnx", samples="/a/real.npz", variants=("/a/x.onnx", "/a/y.onnx"))
    assert here == key(what="net.onnx", samples="b/real.npz", variants=("y.onnx", "b/x.onnx"))
    assert here != key(what="net.onnx", samples="real.npz", variants=("x.onnx",))


def test_hub_models_of_different_owners_differ():
    assert key(what="hf:one/net") != key(what="hf:other/net")
