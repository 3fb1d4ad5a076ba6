import csv
import json
import math
import shutil
import subprocess

import pytest
from pylatexenc.latexencode import get_builtin_uni2latex_dict

from helpers import made_up
from made_up_rows import ODD_NAMES, accuracy_rows
from optdom.analysis.comparisons.paired import compare
from optdom.analysis.comparisons.wording import render_comparisons
from optdom.analysis.plots.report_plots import plot_cells
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.analysis.selection.cells import compute_cells
from optdom.analysis.tables.formats import render, render_tables, text_grid
from optdom.analysis.tables.layout import Entry, Table

ODD = ("=1+1", "[a]_b & 100% #{x}~^\\", "*<b>|$x$é")


def cells_of(*, domains=("a", "b", "c"), seeds=2, drop=0, datasets=("Toy",), **names):
    records = [
        made_up(
            {0: ((0.5 + seed / 10,) * len(domains),) * 2},
            held_out=(name,),
            seed=seed,
            domains=domains,
            dataset=dataset,
            **names,
        )
        for dataset in datasets
        for name in domains
        for seed in range(seeds)
    ]
    trials = [Trial(record.spec, record if number >= drop else None) for number, record in enumerate(records)]
    return compute_cells(group_rows(trials), ["oracle", "source"])


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_every_table_says_its_rule_its_n_and_its_error(format):
    text = render(cells_of(), format).replace(r"$\pm$", "+/-")
    assert text.count("55.0 +/- 3.5") == 8
    assert all(rule in text for rule in ("Oracle selection", "Source-validation selection"))
    assert [text.count(said) for said in ("n x draws", "2 x 1", "+/- is the standard error")] == [2, 2, 2]
    assert "incomplete" not in text


def test_gaps_are_marked_and_one_seed_has_no_error():
    assert "60.0* (n=1)  55.0 +/- 3.5" in render(cells_of(drop=1))
    assert "* incomplete" in render(cells_of(drop=1))
    assert "cad        2 x 1      -*" in render(cells_of(drop=2))
    assert "50.0  50.0  50.0  50.0\n" in render(cells_of(seeds=1))


def test_csv_and_json_hold_the_same_cells():
    lines = list(csv.DictReader(render(cells_of(drop=1), "csv").splitlines()))
    cells = json.loads(render(cells_of(drop=1), "json"))["cells"]
    assert list(lines[0])[:7] == ["dataset", "algorithm", "target", "selection", "mean", "stderr", "n"]
    assert (
        [line["target"] for line in lines] == [cell["target"] for cell in cells] == ["a", "b", "c", "avg"] * 2
    )
    assert (lines[0]["mean"], lines[0]["stderr"], lines[0]["n"], lines[0]["complete"]) == (
        "60.0",
        "",
        "1",
        "False",
    )
    assert float(lines[1]["stderr"]) == pytest.approx(cells[1]["stderr"]) == pytest.approx(5 / 2**0.5)


def test_the_papers_figure_stands_only_beside_the_same_experiment():
    oracle, source = render(cells_of(datasets=["PACS"], backbone="clip-l")).split(": Source-validation")
    assert "94.9 +/- 0.3" in oracle and "93.5 +/- 0.7" in source
    for other in ({"backbone": "stored"}, {"algorithm": "mi"}, {"settings": {"lr": 1.0}}):
        assert "Paper" not in render(cells_of(datasets=["PACS"], **{"backbone": "clip-l"} | other))


def test_several_datasets_get_a_table_of_averages():
    averages = render(cells_of(datasets=["PACS", "VLCS"], drop=1)).split("Averages: Oracle")[1]
    assert "55.0 +/- 3.5  60.0* (n=1)  57.5*" in averages


def test_a_row_that_saw_the_target_says_so():
    cells = cells_of(algorithm="approx-optimal")
    assert all(
        "saw the target" in render(cells, format) for format in ("text", "markdown", "latex", "csv", "json")
    )


def test_names_stay_text(tmp_path):
    cells = cells_of(domains=ODD)
    assert [line["target"] for line in csv.DictReader(render(cells, "csv").splitlines())][:3] == [
        "'=1+1",
        *ODD[1:],
    ]
    assert r"| \*\<b\>\|\$x\$é |" in render(cells, "markdown")
    plot_cells(cells_of(domains=("$\\nonsense$", "b")), tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_latex_spells_what_its_fonts_have_and_numbers_the_rest():
    latex = render(cells_of(domains=("e\u0301 Ł λ", "照", "a--b")), "latex")
    assert all(
        text in latex for text in (r"\'{e} \L{} \ensuremath{\lambda}", r"\optdomchar{7167}{照}", "a-{}-b")
    )
    assert "optdomchar" not in render(cells_of(), "latex")


def test_latex_never_turns_a_letter_into_another():
    """pylatexenc's default table has the wrong accent for the first, a macron for the last, and no others."""
    latex = render(cells_of(domains=("ű ǎ ạ Ħ", "b")), "latex")
    assert r"\H{u} \v{a} \d{a} \optdomchar{0126}{Ħ}" in latex


def test_a_wide_table_continues_and_loses_no_entry():
    latex = render(cells_of(domains=tuple(f"domain{number}" for number in range(40))), "latex")
    assert "(part 2 of " in latex
    assert latex.count(r"55.0 $\pm$ 3.5") == 2 * 41


def test_wide_characters_keep_the_columns_straight():
    assert text_grid([["照片", "x"], ["abcd", "y"]]) == ["照片  x", "abcd  y"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx,hyperref"])
def test_latex_compiles_with_odd_names(tmp_path, packages):
    odd = accuracy_rows(
        {
            name: [[50 + seed] * len(ODD_NAMES) for seed in range(2)]
            for name in ("[x]", "*", "照", "y" * 5000)
        },
        domains=ODD_NAMES,
        dataset="\\input{x} 😀 " + "z" * 5000,
        settings=dict.fromkeys(ODD_NAMES[:3], "\\bad{%"),
    )
    tall = accuracy_rows({f"row{number}": [[50, 60], [51, number]] for number in range(70)}, domains="ab")
    cells = compute_cells(odd + tall, ["source"])
    tables = render(cells, "latex", bold=True) + render_comparisons(compare(cells), "latex", bold=True)
    assert b"Float too large" not in compile_latex(tables, packages, tmp_path)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_sets_every_character_with_booktabs_alone(tmp_path):
    """All that pylatexenc has a macro for, and the alphabets and symbols around them."""
    characters = "".join(map(chr, sorted({*range(0x2300), *get_builtin_uni2latex_dict()})))
    rows = [(characters[start : start + 50], "1", [Entry(1)]) for start in range(0, len(characters), 50)]
    tables = [Table(title=row[0], columns=["a"], rows=[row], notes=[row[0]]) for row in rows]
    latex = render_tables(tables, "latex").replace(r"\end{table}", r"\end{table}\clearpage")
    log = compile_latex(latex, "booktabs", tmp_path)
    assert b"Missing character" not in log and b"Font Warning" not in log


def compile_latex(body, packages, folder):
    (folder / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "t.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout[-1000:]
    return (folder / "t.log").read_bytes()


PLAIN = Table(
    title="Log-likelihood",
    headings=("Objective", "Seeds"),
    columns=["=target", "source"],
    rows=[("ce", "5", [Entry(-5.126, 0.254, digits=2), Entry()]), ("ent", "1", [Entry(-math.inf), Entry(2)])],
    notes=["In nats."],
)


def test_plain_tables_keep_their_headings_and_digits():
    assert render_tables([PLAIN], "text").splitlines()[2:4] == [
        "Objective  Seeds  =target         source",
        "ce         5      -5.13 +/- 0.25  -",
    ]
    assert "| ce | 5 | -5.13 +/- 0.25 | - |" in render_tables([PLAIN], "markdown")
    assert r"$-$5.13 $\pm$ 0.25" in render_tables([PLAIN], "latex")


def test_plain_tables_in_long_form():
    assert render_tables([PLAIN], "csv").splitlines()[:3] == [
        "table,row,column,mean,stderr",
        "Log-likelihood,ce,'=target,-5.126,0.254",
        "Log-likelihood,ce,source,,",
    ]
    entries = json.loads(render_tables([PLAIN], "json"))["entries"]
    assert entries[0] == {
        "table": "Log-likelihood",
        "row": "ce",
        "column": "=target",
        "mean": -5.126,
        "stderr": 0.254,
    }
    assert [entry["mean"] for entry in entries[1:]] == [None, None, 2]
