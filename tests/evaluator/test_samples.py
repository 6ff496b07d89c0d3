"""Files of samples, as NumPy writes them and as people get them wrong."""

import numpy as np
import pytest

from tests.evaluator.running import run_file
from tests.formats.onnx_maker import Maker

IMAGES = np.arange(5 * 3 * 4 * 6, dtype=np.float32).reshape(5, 3, 4, 6)


def negation():
    m = Maker()
    return m.returns(m.op("Neg", m.input([1, 3, 4, 6], name="image"))).SerializeToString()


def difference():
    m = Maker()
    return m.returns(m.op("Sub", m.input([1, 2], name="a"), m.input([1, 2], name="b"))).SerializeToString()


def folder_of_files(path):
    path.mkdir()
    np.savez(path / "10.npz", image=IMAGES[3:])
    np.save(path / "2.npy", IMAGES[1:3])
    np.save(path / "1.npy", IMAGES[0])
    (path / "notes.txt").write_text("no sample")
    (path / "._1.npy").write_text("no sample")


def saved(save, *arrays, **named):
    def write(path):
        with path.open("wb") as file:
            save(file, *arrays, **named)

    return write


FORMS = {
    "npy": saved(np.save, IMAGES),
    "by_position": saved(np.savez, IMAGES),
    "beside_labels": saved(np.savez, image=IMAGES, labels=np.array(["cat", None], object)),
    "compressed": saved(np.savez_compressed, image=IMAGES),
    "with_batch_axis": saved(np.save, IMAGES[:, None]),
    "fortran": saved(np.save, np.asfortranarray(IMAGES)),
    "folder": folder_of_files,
} | {kind: saved(np.save, IMAGES.astype(kind)) for kind in ("f8", "f2", ">f4", "u2", "i8")}


@pytest.mark.parametrize("form", FORMS)
def test_it_reads(form, tmp_path):
    FORMS[form](tmp_path / "samples")
    run_file(negation(), tmp_path / "samples", tmp_path).check_returncode()
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npz")["Neg_0_output_0"], -IMAGES)


MISTAKES = {
    "no array is named 'image' or 'arr_0'. The file has 'images'": saved(np.savez, images=IMAGES),
    "array 'image': its shape is [5, 3, 4, 5]. The input 'image' is [1, 3, 4, 6], so [N, 3, 4, 6]": saved(
        np.savez, image=IMAGES[..., 1:]
    ),
    "look channels-last, and the model wants channels first: use array.transpose(0, 3, 1, 2)": saved(
        np.save, IMAGES.transpose(0, 2, 3, 1)
    ),
    "sample 2 has a NaN": saved(np.save, np.where(IMAGES == 150, np.nan, IMAGES)),
    "sample 0 has an infinity": saved(np.save, IMAGES.astype(float) * 1e300),
    "pickled Python objects": saved(np.save, {"image": IMAGES}),
    "'<c8'": saved(np.save, IMAGES.astype("c8")),
    "no samples": saved(np.save, IMAGES[:0]),
    "neither an .npy nor an .npz": lambda path: path.write_text("1,2,3"),
    "the file is empty": lambda path: path.touch(),
    "has no .npy or .npz file": lambda path: path.mkdir(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message, tmp_path):
    MISTAKES[message](tmp_path / "mine")
    run = run_file(negation(), tmp_path / "mine", tmp_path)
    assert run.returncode == 3 and message in run.stderr and "mine'" in run.stderr, run.stderr
    assert not (tmp_path / "outputs.npz").exists()


def test_inputs_go_by_name_and_have_as_many_samples(tmp_path):
    np.savez(path := tmp_path / "x.npz", b=np.ones([3, 2]), a=np.full([3, 2], 5))
    run_file(difference(), path, tmp_path).check_returncode()
    assert (next(iter(np.load(tmp_path / "outputs.npz").values())) == 4).all()
    np.savez(path, b=np.ones([2, 2]), a=np.ones([3, 2]))
    assert "array 'b': it has 2 samples, and the array for 'a' has 3" in run_file(difference(), path, tmp_path).stderr


def test_the_outputs_do_not_replace_the_samples(tmp_path):
    np.savez(path := tmp_path / "outputs.npz", IMAGES)
    assert run_file(negation(), path, tmp_path).returncode == 6
    np.testing.assert_array_equal(np.load(path)["arr_0"], IMAGES)


def test_a_huge_layer_is_refused_before_its_tables_are_made(tmp_path):
    m = Maker()
    model = m.returns(m.op("Conv", m.input([1, 1, 9000, 9000]), m.noise(1, 1, 1, 1))).SerializeToString()
    np.save(tmp_path / "samples.npy", np.zeros([1, 1, 9000, 9000], np.uint8))
    run = run_file(model, tmp_path / "samples.npy", tmp_path)
    assert run.returncode != 0 and "2^24 pixels" in run.stderr
