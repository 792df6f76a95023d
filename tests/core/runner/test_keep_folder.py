import pytest

from flopwatt.core.runner import keep_folder
from flopwatt.schema.errors import UserError


def test_nothing_is_replaced_and_the_same_files_are_saved_once(tmp_path):
    (tmp_path / "weights").mkdir()
    files, out = [tmp_path / "m.onnx", tmp_path / "weights/0"], tmp_path / "out"
    for file in files:
        file.write_text(file.name)
    (out / "m").mkdir(parents=True)
    (out / "m/m.onnx").write_text("mine")
    assert [keep_folder.save(files, out, "m") for _ in range(2)] == ["m-2/m.onnx"] * 2
    assert ((out / "m/m.onnx").read_text(), (out / "m-2/weights/0").read_text()) == ("mine", "0")
    files[1].write_text("1")
    assert keep_folder.save(files, out, "m") == "m-3/m.onnx"
    files[1].unlink()
    with pytest.raises(FileNotFoundError):
        keep_folder.save(files, out, "other")
    assert sorted(path.name for path in out.iterdir()) == ["m", "m-2", "m-3"]


def test_a_file_is_no_folder_to_keep_models_in(tmp_path):
    keep_folder.check_folder(tmp_path / "new/deeper")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="--keep"):
        keep_folder.check_folder(tmp_path / "file")
