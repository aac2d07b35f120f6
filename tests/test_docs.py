"""Runs the commands and the Python that the docs show, and follows their links."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from importlib.util import find_spec

import cv2
import pytest
import torch
from mmdet.registry import MODELS, TASK_UTILS

from benchmarks import models, performance
from benchmarks.pages import read_table, update_row
from mmdet_points.apis import training
from mmdet_points.cli import export
from mmdet_points.datasets.synthetic import draw_scene
from mmdet_points.engine.checkpoint_format import KEY, read_checkpoint
from mmdet_points.runs.preparing import prepare_training
from mmdet_points.stack.weights import drop_pretrained
from tests.helpers import CONFIGS, ROOT, build_model, load_config, run_command

PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "projects/**/*.md")
    for path in ROOT.glob(pattern)
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture
def as_a_user(shapes, trained, tmp_path, monkeypatch):
    """In a folder that has the files which the docs name. Runs are cut to one small step."""
    monkeypatch.chdir(tmp_path)
    for folder in ("configs", "projects"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "my_data").symlink_to(shapes)
    shutil.copy(trained / "best.pth", tmp_path)
    for name in ("photo.jpg", "photos/a.jpg", "shots/day/b.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(name, draw_scene(0))
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 25, (320, 240))
    video.write(draw_scene(1))
    video.release()

    def prepare_briefly(draft, options):
        spec = prepare_training(draft, replace(options, epochs=1, size=160))
        drop_pretrained(draft.cfg.model)
        for loader in (draft.cfg[f"{loop}_dataloader"] for loop in ("train", "val", "test")):
            loader.update(num_workers=0, persistent_workers=False)
            loader.dataset.indices = 2
        return spec

    monkeypatch.setattr(training, "prepare_training", prepare_briefly)
    # Exporting takes half a minute, and has its own tests.
    monkeypatch.setattr(export, "export_onnx", lambda source, *_: str(len(read_checkpoint(source))))


def run_line(words):
    match words:
        case (
            ["python", "-m", "mmdet_points", *arguments]
            | ["mim", "run", "mmdet_points", *arguments]
            | ["mmdet-points", *arguments]
        ):
            run_ours(arguments)
        case ["mim", "train", "mmdet_points", *arguments]:
            run_ours(["train", *arguments])
        case ["mim", "test", "mmdet_points", *arguments]:
            run_ours(["test", *arguments])
        case ["make", *targets]:  # they install, and then call what the other tests call
            subprocess.run(
                ["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True
            )
        case ["pip", "install", target]:
            extras = re.search(r"\[(.*)\]", target)
            for extra in extras[1].split(",") if extras else ():
                assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
        case [_, "-m", module, *_]:  # a benchmark, which takes many minutes
            assert find_spec(module)
        case _:
            assert any((ROOT / word).is_file() for word in words), words


def run_ours(arguments):
    if arguments[0] == "convert":  # such a model has the weights' names of mmdet's
        torch.save(build_model(load_config(arguments[1])).state_dict(), arguments[2])
    if arguments[0] == "make_data":
        arguments += ["--train", 3, "--val", 2]
    if "mouse" in arguments[1]:  # on the generated figures, whose joints have other names
        arguments += ["--cfg-options", "skeleton=None"]
    run_command(*arguments)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "bash")])
def test_the_commands_run(page, as_a_user):
    for line in "".join(blocks(page, "bash")).splitlines():
        run_line(shlex.split(line, comments=True))


def test_the_python_runs_and_does_what_its_comments_say(as_a_user):
    names = dict(MODELS=MODELS, torch=torch, checkpoint={})
    for page in PAGES:
        for block in blocks(page, "python"):
            exec(block, names)
    assert names["checkpoint"][KEY].keys() == read_checkpoint("best.pth")[KEY].keys()
    assert [level.shape[1] for level in names["maps"]] == [768] * 3
    assert len(names["records"]) == len(names["found"]) and names["picture"].ndim == 3
    assert names["model"]["train_cfg"]["init"]["assigner"]["type"] in TASK_UTILS


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else ()
        slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"


def test_the_page_of_models_names_every_config_and_no_other():
    named = re.findall(
        r"`((?:reppoints|lsnet|centernet|triplets|matrixnet)_\w+)`", models.PAGE.read_text()
    )
    assert sorted({f"{name}.py" for name in named}) == CONFIGS


def test_each_measured_table_has_its_place_and_is_rewritten_there(tmp_path):
    assert all(len(read_table(performance.PAGE, name)) > 1 for name in performance.TABLES)
    page = shutil.copy(models.PAGE, tmp_path / "models.md")
    header, first, *rest = read_table(page, "trained")
    update_row(page, "trained", first, keys=2)
    assert page.read_text() == models.PAGE.read_text()
    changed = [*first[:-1], r"\1"]
    update_row(page, "trained", changed, keys=2)
    assert read_table(page, "trained") == [header, changed, *rest]
