import pytest

from fscli.config.recipes import find_shipped_recipes, load_recipe
from fscli.errors import UsageError
from fscli.settings import build_options
from fscli.sources.splits import SPLIT_NAMES
from fscli.stages.run.plan import plan_run
from fscli.stages.run.tasks import list_with_ancestors
from fscli.training.settings import Training

CLEAN = """description: Vögel
pretrain:
  batch_size: 10
  lr: 0.001
  nesterov: false
  milestones: [0.5, 0.75]
"""
SAVED = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "marker-and-comments": f"---\n# mine\n{CLEAN.replace('10', '10  # small')}\n \n".encode(),
    "key-spelling": CLEAN.replace("batch_size", "Batch-Size").replace("pre", "Pre").encode(),
    "exponent": CLEAN.replace("0.001", "1e-3").encode(),
    "leading-zero": CLEAN.replace("10", "010").encode(),
    "quoted": CLEAN.replace("10", "'10'").encode(),
    "no": CLEAN.replace("false", "No").encode(),
    "commas": CLEAN.replace("[0.5, 0.75]", "0.5,0.75").encode(),
    "block-list": CLEAN.replace(" [0.5, 0.75]", "\n    - 0.5\n    - 0.75").encode(),
}
ALIASES = "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
REFUSED = {
    "no settings": "",
    "(?s)line 2.*tabs": "pretrain:\n\tepochs: 1",
    "code fences": f"```yaml\n{CLEAN}```",
    "no-break spaces": CLEAN.replace(": V", ":\xa0V"),
    r"not 'epochs:\\xa01'": "pretrain:\n  epochs:\xa01",
    "UTF-8": CLEAN.encode("latin-1"),
    "'lr' is given twice": f"{CLEAN}  lr: 0.1",
    "'pretrain' is given twice": f"{CLEAN}pretrain:\n  lr: 0.1",
    "Did you mean 'pretrain'": "pretraining:\n  lr: 0.1",
    "Unknown section 'epochs'": "pretrain:\nepochs: 1",
    "Did you mean 'epochs'": "pretrain:\n  epoch: 1",
    "Bad value '0,001' for 'lr'": CLEAN.replace("0.001", "0,001"),
    "Bad value '' for 'lr'": CLEAN.replace("0.001", ""),
    "the file must hold": "- pretrain",
    "'variants' must be a list": "variants: many",
    "Did you mean 'shots'": "variants:\n  - pretrain.lr: 1\n  - eval-episodes.shot: 1",
    "'pretrain.lr' is given twice": "variants:\n  - {pretrain.lr: 1, pretrain: {lr: 2}}",
    "extends itself": "extends: mine.yaml",
    "nested too deeply": "pretrain: " + "[" * 700,
    "is in both 'grid' and 'sweep'": "grid: {pretrain.lr: [1]}\nsweep: {pretrain.lr: [2]}",
    "'eval_episodes.shots' cannot be in 'sweep'": "sweep: {eval-episodes.shots: [1, 5]}",
    "'pretrain.seed' cannot be in 'sweep'": "sweep: {pretrain.seed: [1, 5]}",
    "train_on must be base": "sweep: {pretrain.train_on: [base, base+val]}",
    "'pretrain.lr' in 'grid' has no values": "grid: {pretrain.lr: []}",
    "'lr' needs its stage": "grid: {lr: [1, 2]}",
    "'grid' must hold": "grid: [pretrain.lr]",
    "pretrain lr=x: Bad value 'x'": "grid: {pretrain.lr: [1, x]}",
    "the limit is 10,000": "grid:" + "".join(f"\n  pretrain.a{n}: 1, 2" for n in range(40)),
    "Unknown stage 'pretrian'": "until: pretrian",
    "aliases expand": f"pretrain:\n  a0: &a0 [x]\n{ALIASES}",
}


@pytest.fixture
def save_recipe(tmp_path):
    def save(content, name="mine.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def list_requests(recipe, stage, settings=None):
    tasks = list_with_ancestors(plan_run(recipe, settings=settings).last_tasks)
    return [task.make_request() for task in tasks if task.stage == stage]


@pytest.mark.parametrize("name", find_shipped_recipes())
def test_a_shipped_recipe_is_valid(name):
    assert load_recipe(name).description
    splits = {request.get("split", "seeded") for request in list_requests(name, "prepare_data")}
    assert splits and splits <= {*SPLIT_NAMES, "seeded"}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_recipe_as_people_save_it(save_recipe, content):
    path = save_recipe(content)
    (request,) = list_requests(path, "pretrain")
    assert load_recipe(path).description == "Vögel"
    expected = Training(batch_size=10, lr=0.001, nesterov=False, milestones=(0.5, 0.75))
    assert build_options(Training, request) == expected


@pytest.mark.parametrize(("cause", "content"), REFUSED.items(), ids=REFUSED)
def test_a_faulty_recipe_is_refused_with_its_cause(save_recipe, cause, content):
    with pytest.raises(UsageError, match=cause):
        plan_run(save_recipe(content))


def test_settings_beat_variants_beat_the_grid_beats_the_recipe_beats_its_parent(save_recipe):
    save_recipe("extends: demo\npretrain: {lr: 1, seed: 1, clip: 1, warmup: 1}", "parent.yaml")
    child = save_recipe(
        "extends: parent.yaml\npretrain: {seed: 2, clip: 2, warmup: 0.2, batch_size: 2}\n"
        "grid: {pretrain.clip: [3], pretrain.warmup: [0.3, 0.35]}\n"
        "variants:\n  - {pretrain.warmup: 0.4, pretrain.batch_size: 4}"
    )
    (request,) = list_requests(child, "pretrain", {"pretrain.batch_size": 5})
    training = build_options(Training, request).values()
    names = "lr", "seed", "clip", "warmup", "batch_size"
    assert [training[name] for name in names] == [1, 2, 3, 0.4, 5]
    assert [dict(request) for request in list_requests(child, "prepare_data")] == [
        {"source": "demo"}
    ]


def test_a_variant_has_its_own_sweep_for_each_class_split(save_recipe):
    path = save_recipe(
        "grid: {prepare-data.seed: [0, 1]}\npretrain: {seed: [0, 1, 2]}\nvariants:\n"
        "  - {pretrain.method: mfgn, sweep: {pretrain.gamma: [0.5, 1]}}\n"
        "  - {pretrain.method: baseline}"
    )
    plan = plan_run(path)
    assert len(plan.last_tasks) == 2 * (2 + 1) * 3
    sizes = [{name: len(tasks) for name, tasks in s.final_tasks.items()} for s in plan.sweeps]
    assert sizes == [{"pretrain.gamma=0.5": 3, "pretrain.gamma=1": 3}] * 2
