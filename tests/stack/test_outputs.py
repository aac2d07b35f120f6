import multiprocessing
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from mmdet_points.errors import UserError
from mmdet_points.stack import outputs
from mmdet_points.stack.outputs import MANIFEST, is_ours, own_output, require_writable


def write(path, text):
    with own_output(path) as partial:
        assert partial.suffix == path.suffix
        partial.write_text(text)


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    return child


@pytest.mark.parametrize("seed", range(5))
def test_a_file_is_replaced_exactly_if_we_wrote_it_last(seed, tmp_path):
    rng, authors = random.Random(seed), {}
    paths = [tmp_path / name for name in ("a.jpg", "b/a.jpg", "b/猫 \n.json", "n" * 250)]
    for step in range(60):
        path, text = rng.choice(paths), f"{step:03d}"  # An edit may keep the size and the time.
        action = rng.choice(["ours", "ours", "theirs", "remove", "restart"])
        if action == "restart":
            outputs._manifest_in.cache_clear()
        elif action == "remove":
            path.unlink(missing_ok=True)
            authors.pop(path, None)
        elif action == "theirs":
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            authors[path] = action, text
        elif authors.get(path, ("ours",))[0] == "ours":
            write(path, text)
            authors[path] = action, text
        else:
            with pytest.raises(UserError, match="did not write"):
                write(path, text)
        files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != MANIFEST]
        assert {f: f.read_text() for f in files} == {p: text for p, (_, text) in authors.items()}


def test_an_input_is_refused_under_any_name_even_if_it_is_ours(tmp_path):
    target = tmp_path / "out/a.json"
    write(target, "ours")
    (tmp_path / "soft").symlink_to(target)
    (tmp_path / "hard").hardlink_to(target)
    (tmp_path / "folder").symlink_to(target.parent)
    for name in ("out/a.json", "soft", "hard", "folder/a.json", "out/../out/a.json"):
        with pytest.raises(UserError, match="overwrite the input"):
            require_writable([target], [tmp_path / name])
    require_writable([target, tmp_path / "new"], [tmp_path / "absent"])


def test_links_folders_and_places_that_cannot_be_are_refused(tmp_path):
    write(tmp_path / "a", "ours")
    (tmp_path / "a").rename(tmp_path / "kept")
    (tmp_path / "a").symlink_to("kept")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "folder").mkdir()
    for name in ("a", "dangling", "folder", "kept/below/a", f"folder/{MANIFEST}"):
        with pytest.raises(UserError, match="another place"):
            write(tmp_path / name, "new")
    (tmp_path / "folder" / MANIFEST).symlink_to(tmp_path / "kept")
    with pytest.raises(UserError, match="is a link"):
        write(tmp_path / "folder/a", "new")
    assert (tmp_path / "kept").read_text() == "ours"


def test_a_file_that_appears_meanwhile_stays(tmp_path):
    with pytest.raises(UserError, match="did not write"), own_output(tmp_path / "a") as partial:
        partial.write_text("ours")
        (tmp_path / "a").write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_copied_folder_is_still_ours(tmp_path):
    write(tmp_path / "out/labels/a.txt", "ours")
    shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    assert is_ours(tmp_path / "copy/labels/a.txt")


@pytest.mark.parametrize(
    ("owner", "step"), [(outputs, "_digest"), (os, "fsync"), (Path, "replace")]
)
@pytest.mark.parametrize("is_done", [False, True])
def test_a_kill_at_any_step_leaves_a_whole_file_of_ours(owner, step, is_done, tmp_path):
    write(tmp_path / "a", "old")

    def work():
        real = getattr(owner, step)
        with own_output(tmp_path / "a") as partial:
            partial.write_text("new")
            setattr(owner, step, lambda *given: (is_done and real(*given), os._exit(9)))

    child = in_a_child(work)
    child.join()
    assert child.exitcode == 9
    assert (tmp_path / "a").read_text() == ("new" if step == "replace" and is_done else "old")
    assert is_ours(tmp_path / "a")


def test_a_disk_that_fills_within_a_line_of_the_manifest_costs_nothing_else(tmp_path):
    resource = pytest.importorskip("resource")
    write(tmp_path / "a", "old")
    limit = (tmp_path / MANIFEST).stat().st_size + 9

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with suppress(OSError):
            write(tmp_path / "a", "new")

    in_a_child(work).join()
    assert ((tmp_path / MANIFEST).stat().st_size, (tmp_path / "a").read_text()) == (limit, "old")
    write(tmp_path / "b", "next")
    outputs._manifest_in.cache_clear()
    assert is_ours(tmp_path / "a") and is_ours(tmp_path / "b")


def test_processes_share_a_folder_and_even_a_file(tmp_path):
    def work():
        for index in range(15):
            write(tmp_path / f"{os.getpid()}_{index}", "own")
            write(tmp_path / "shared", f"{os.getpid()}_{index}")

    children = [in_a_child(work) for _ in range(3)]
    assert [(child.join(), child.exitcode)[1] for child in children] == [0, 0, 0]
    assert sum(map(is_ours, tmp_path.iterdir())) == 3 * 15 + 1


def test_the_manifest_is_read_once_for_many_files(tmp_path, monkeypatch):
    paths, reads, read = [tmp_path / str(index) for index in range(20)], [], Path.read_bytes
    for path in paths:
        write(path, "old")
    outputs._manifest_in.cache_clear()
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path.name) or read(path))
    require_writable(paths)
    for path in paths:
        write(path, "new")
    assert reads == [MANIFEST]
