import shutil
import subprocess

import pytest

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def compile_latex(directory, command="pdflatex paper.tex"):
    """Return the log."""
    program, *arguments = command.split()
    options = ["-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
    process = subprocess.run([program, *options, *arguments], cwd=directory, capture_output=True)
    log = process.stdout.decode(errors="replace")
    assert process.returncode == 0, log
    assert (directory / "paper.pdf").read_bytes().startswith(b"%PDF")
    return log
