"""The files and commands of docs/walk-through.md, at a small size."""

import re

from tests.conftest import ROOT, write_classes
from tests.reporting.latex import compile_latex, needs_latex

PAGE = (ROOT / "docs/walk-through.md").read_text(encoding="utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
SMALL_SIZE = {
    "epochs: 60": "epochs: 1, val_episodes: 2, widths: [8, 8, 8, 8]",
    "episodes: 2000": "episodes: 20, queries: 3",
}


@needs_latex
def test_the_page_leads_to_a_compiled_table_and_a_verdict(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("birds", "flowers")):
        write_classes(tmp_path / name, classes=15, images=8, seed=seed)
    recipe = BLOCKS["yaml"]
    for full, small in SMALL_SIZE.items():
        assert full in recipe
        recipe = recipe.replace(full, small)
    files = {"margin.py": BLOCKS["python"], "paper.yaml": recipe, "paper.tex": BLOCKS["latex"]}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")

    commands = BLOCKS["sh"].splitlines()
    assert len(commands) <= 5
    for command in commands:
        if command.startswith("pdflatex"):
            compile_latex(tmp_path, command)
            continue
        words = (sorted(tmp_path.glob(w)) if "*" in w else [w] for w in command.split()[1:])
        output = cli(*(word for expansion in words for word in expansion)).out

    table = (tmp_path / "table.tex").read_text(encoding="utf-8")
    rows = re.findall(r"^(\S+) &.* & 3((?: & \S+ \$\\pm\$ \S+){4}) \\\\$", table, re.MULTILINE)
    assert [method for method, _ in rows] == ["baseline", "margin.py:Margin", "protonet"]
    assert table.count(r"\begin{table}") == 1 and r"\textbf" in table
    verdicts = " ".join(output.split())
    assert verdicts.count("over 3 seeds a side and 20 episodes") == 8
    assert "corrected for 8 comparisons" in verdicts
