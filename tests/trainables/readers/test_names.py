"""Which spellings are one class or domain, and giving names to numbered classes."""

import json
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest

from data_helpers import PACS, assert_holds, files, manifest_of, picture_bytes, read, rows, write_folder
from helpers import toy_data
from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.datasets.find import find_datasets
from optdom.trainables.readers.hints import Hints
from optdom.trainables.readers.stored_features import read_stored
from optdom_core.errors import UserError
from optdom_core.protocols.names import loose_name


def with_classes(**domains):
    """Three different images for each class of each domain."""
    places = [(d, label, f"{n}.png") for d, labels in domains.items() for label in labels for n in range(3)]
    return [(*place, picture_bytes(seed)) for seed, place in enumerate(places)]


def as_folders(folder, listed):
    return write_folder(folder, {"/".join(row[:3]): row[3] for row in listed})


@pytest.mark.parametrize("write", [as_folders, manifest_of])
def test_classes_side_by_side_are_different(tmp_path, write, caplog):
    listed = with_classes(north="ABab", south="ABab", west="Ab")
    assert_holds(read(write(tmp_path, listed)), listed)
    assert "'A' and 'a' differ only in case or separators" in caplog.text


def test_stored_classes_side_by_side_keep_their_own_labels_and_prompts(tmp_path):
    for domain, classes in {"x": ["a", "A", "b"], "y": ["A", "B", "a"]}.items():
        prompts = np.array([[ord(name.replace("B", "b"))] * 2 for name in classes], float)
        np.savez(
            tmp_path / domain,
            features=np.ones((6, 2)),
            labels=[0, 1, 2] * 2,
            classes=classes,
            prompts=prompts,
        )
    data = read_stored(find_datasets(tmp_path)[0], "stored")
    assert data.info.classes == ("A", "a", "b")
    assert data.labels.tolist() == [1, 0, 2] * 2 + [0, 2, 1] * 2
    assert data.prompts[:, 0].tolist() == [65, 97, 98]


def test_a_spelling_that_fits_two_classes_is_refused(tmp_path):
    listed = with_classes(north=["TV", "tv"], south=["TV", "tv"], west=["Tv", "dog"])
    with pytest.raises(UserError, match="'Tv' may be 'TV' or 'tv'"):
        read(as_folders(tmp_path, listed))


@pytest.mark.parametrize("odd", ["alarm-clock", "AlarmClock", "Alarm.Clock", "ALARM - CLOCK"])
def test_across_domains_separators_do_not_matter(tmp_path, odd):
    usual = ["alarm_clock", "bed"]
    images = read(as_folders(tmp_path, with_classes(a=[odd, "bed"], b=usual, c=usual)))
    assert_holds(images, with_classes(a=usual, b=usual, c=usual))


@pytest.mark.parametrize("pair", [("-1", "1"), ("1.5", "15"), ("1-2", "12"), ("A-", "A"), ("C++", "C")])
def test_a_mark_with_a_meaning_is_no_separator(pair):
    assert loose_name(pair[0]) != loose_name(pair[1])


def test_the_splits_of_one_domain_may_spell_a_class_differently(tmp_path):
    members = {
        f"{d}/{'val/' + label.title() if name == '2.png' else 'train/' + label}/{name}": content
        for d, label, name, content in rows()
    }
    assert_holds(
        read(write_folder(tmp_path, members)), [(d, c.replace("cat", "Cat"), *r) for d, c, *r in rows()]
    )


@pytest.mark.parametrize("write", [as_folders, manifest_of])
def test_domains_side_by_side_are_different(tmp_path, write, caplog):
    listed = rows(("Home", "home", "wild"))
    assert_holds(read(write(tmp_path, listed)), listed)
    assert "so they are different domains" in caplog.text


def test_a_space_of_another_kind_makes_no_class(tmp_path):
    listed = with_classes(a=["big cat", "dog"], b=["big cat", "dog"])
    manifest = manifest_of(tmp_path, listed) / "manifest.csv"
    manifest.write_bytes(manifest.read_bytes().replace(b",big cat,", ",big\xa0cat,".encode(), 1))
    assert_holds(read(manifest), listed)


def test_two_tables_may_spell_a_domain_differently(tmp_path, caplog):
    manifest_of(tmp_path, rows(), "train.csv")
    manifest_of(
        tmp_path, [("Wild", label, f"t{name}", data) for _, label, name, data in rows()[5:]], "val.csv"
    )
    assert [len(paths) for paths in read(tmp_path).paths.values()] == [5, 10]
    assert "'Wild' is taken to be 'wild'" in caplog.text


def test_a_benchmarks_domain_may_have_any_separators(tmp_path):
    write_folder(tmp_path, files("PACS/", domains=("Art-Painting", *PACS[1:])))
    assert_holds(read(tmp_path), rows(PACS))


def test_a_target_picks_one_of_two_alike_domains():
    info = replace(toy_data().info, domains=("Ab", "aB", "c_d"))

    def held_out(target):
        return {cell[2].domains for cell in Grid(algorithms=("base",), targets=(target,)).cells([info])}

    assert [held_out(name) for name in ("aB", "C-D")] == [{("aB",)}, {("c_d",)}]
    with pytest.raises(UserError, match="target 'ab'"):
        held_out("ab")


def read_named(tmp_path, classes, content, name="names.txt"):
    """In `classes`, dog comes before cat, so a name that only replaced the text would give another order."""
    number = dict(zip(("dog", "cat"), classes, strict=True))
    as_folders(tmp_path / "Mine", [(d, number[label], *rest) for d, label, *rest in rows()])
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(tmp_path / "Mine", hints=Hints.of(Namespace(class_names=tmp_path / name)))


@pytest.mark.parametrize(
    ("classes", "content", "name"),
    [
        ("01", "dog\ncat\n", "names.txt"),
        ("12", "dog \r\n\r\ncat".encode("utf-16"), "names.txt"),
        (("009", "010"), "10 cat\n9 dog\n11 ant\n", "names.txt"),
        ("37", 'id,name\n3,"dog"\n7,cat\n', "names.csv"),
        (("n0208", "n0212"), "n0212\tcat\nn0208\tdog", "names.txt"),
        ("01", json.dumps(["dog", "cat"]), "names.json"),
        ("01", json.dumps({1: "cat", 0: "dog"}), "names.json"),
    ],
)
def test_named_classes_are_as_if_the_folders_had_those_names(tmp_path, classes, content, name):
    assert_holds(read_named(tmp_path, classes, content, name), rows())


@pytest.mark.parametrize(
    ("classes", "content", "cause"),
    [
        ("01", "name\ndog\ncat", "3 lines for 2 classes"),
        ("12", "ant\ndog\ncat", "3 lines for 2 classes"),
        (("x", "y"), "dog\ncat", "count up from 0 or 1"),
        ("01", "0 dog\n2 cat", "no name for the class 1"),
        ("01", "0 dog\n1 cat\n1 ant", "more than one name to the class 1"),
        ("01", "dog\ndog", "'dog' to more than one class"),
        ("01", "\n", "holds no names"),
    ],
)
def test_names_that_do_not_fit_the_classes_are_refused(tmp_path, classes, content, cause):
    with pytest.raises(UserError, match=cause):
        read_named(tmp_path, classes, content)


@pytest.mark.parametrize(
    ("classes", "row", "warned"),
    [
        ("012", "zero-shot", 1),
        (["n02084071", "class_3", "x"], "zero-shot", 1),
        ("012", "base", 0),
        ("abc", "zero-shot", 0),
    ],
)
def test_zero_shot_on_numbers_is_warned_of_once(classes, row, warned, caplog):
    Grid(algorithms=(row,)).expand([replace(toy_data(classes=3).info, classes=tuple(classes), prompts="p")])
    assert caplog.text.count("--class-names") == warned
