import csv
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.errors import ActrecError
from actrec.layouts import COCO17
from actrec.records import Fold, Labels, Recording
from data_modules import Folder
from tests.data_modules.test_folder import labels, make

ROWS = [
    ["path", "label", "group", "split", "start", "end"],
    ["clips/é (1).mp4", "sit down", "anna", "train", "1.5", "90"],
    ["clips/b, c.MOV", "walk", "bob", "train", "", ""],
    ["clips/frames", "walk", "cat", "test", "", "0.25"],
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    apart = unicodedata.normalize("NFD", "clips/é (1).mp4")
    return make(tmp_path_factory.mktemp("clips"), apart, "clips/b, c.MOV", "clips/frames/1.png")


def find(folder, text, **options):
    (folder / "list.csv").write_text(text, encoding="utf-8")
    return Folder(manifest=folder / "list.csv", **options).find()


def save(folder, rows, encoding="utf-8", **dialect):
    with (folder / "list.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return Folder(manifest=folder / "list.csv").find()


def test_a_clean_manifest(root):
    listing = save(root, ROWS)
    assert listing.recordings == [
        Recording("clips/b, c.MOV", ("walk",), root / "clips/b, c.MOV", group="bob"),
        Recording("clips/frames@0-0.25", ("walk",), root / "clips/frames", group="cat", end=0.25),
        Recording("clips/é (1).mp4@1.5-90", ("sit down",), next(root.rglob("*.mp4")), None, "anna", 1.5, 90),
    ]
    assert listing.folds == [Fold("given", ("clips/b, c.MOV", "clips/é (1).mp4@1.5-90"), ("clips/frames@0-0.25",))]
    assert listing.labels == Labels(("sit down", "walk"))


HABITS = {
    "decimal commas": lambda rows: [row[:4] + [cell.replace(".", ",") for cell in row[4:]] for row in rows],
    "clock times": lambda rows: [["0:01:30" if cell == "90" else cell for cell in row] for row in rows],
    "backslashes": lambda rows: [[row[0].replace("clips/", ".\\CLIPS\\"), *row[1:]] for row in rows],
    "capitals": lambda rows: [
        [cell.upper() for cell in rows[0]],
        *([*r[:3], r[3].title(), *r[4:]] for r in rows[1:]),
    ],
    "padding": lambda rows: [[f" {cell}\u00a0" for cell in row] for row in rows],
    "row order": lambda rows: [rows[0], *rows[:0:-1]],
    "column order": lambda rows: [row[::-1] for row in rows],
    "empty columns": lambda rows: [["", *row, "", ""] for row in rows],
    "blank rows": lambda rows: [line for row in rows for line in (row, [], [""] * 6)],
    "title": lambda rows: [["My clips, path and label; 2024"], [], *rows],
}


@given(
    st.sets(st.sampled_from(list(HABITS))),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_spreadsheet_gives_the_same_as_a_clean_file(root, habits, delimiter, ending, quoting, encoding):
    rows = ROWS
    for name, habit in HABITS.items():
        rows = habit(rows) if name in habits else rows
    assert save(root, rows, encoding, delimiter=delimiter, lineterminator=ending, quoting=quoting) == save(root, ROWS)


@given(st.lists(st.text('ab/\\.,;|"~:0 \n\0é', max_size=12), min_size=6, max_size=6), st.integers(0, 5))
def test_any_text_gives_a_listing_or_a_message(root, cells, kept):
    row = ",".join(ROWS[1][:kept] + cells[kept:])
    try:
        assert find(root, f"{','.join(ROWS[0])}\n{row}\n").recordings
    except ActrecError as error:
        assert "list.csv" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\n1.mp4,a;b\n2.mp4,b\n",
        'path,labels\n1.mp4,"b, a"\n2.mp4,b\n',
        "path;label\n1.mp4;a|b\n2.mp4;b|\n",
        "path,label 1,label 2\n1.mp4,a,b\n2.mp4,,b\n",
        "path,label\n1.mp4,a\n2.mp4,b\n1.mp4,b\n",
    ],
)
def test_several_labels_make_the_task_multi_label(tmp_path, text):
    listing = find(tmp_path, text)
    assert labels(listing) == {"1.mp4": ("a", "b"), "2.mp4": ("b",)}
    assert listing.labels == Labels(("a", "b"), multilabel=True)


@pytest.mark.parametrize(
    "time",
    ["1200.5", "1200,5 s", "20:00.5", "0:20:00,500", "1,200.5", "1.200,5", "1\u00a0200,5", "1.2005E+03"],
)
def test_ways_to_write_a_time(tmp_path, time):
    assert find(tmp_path, f"path;label;start\n1.mp4;a;{time}\n").recordings[0].start == 1200.5


def test_slips_of_the_hand_make_no_new_class(tmp_path):
    rows = (f"{n}.mp4,{label}" for n, label in enumerate(["walk", "walk.", "ｗａｌｋ", "walk\u200b", "walk"]))
    assert find(tmp_path, "\n".join(["path,label", *rows])).labels == Labels(("walk",))


def test_a_label_may_hold_a_separator_when_asked(tmp_path):
    assert find(tmp_path, 'path,label\n1.mp4,"a, b"\n', label_separators="").labels == Labels(("a, b",))


def test_a_repeated_row_is_one_clip_and_case_makes_no_new_class(tmp_path):
    listing = find(tmp_path, "path,label,split\n1.mp4,Walk,train\n./1.mp4,walk ,train\n2.mp4,walk,train\n")
    assert labels(listing) == {"1.mp4": ("walk",), "2.mp4": ("walk",)}
    assert (listing.labels.multilabel, listing.folds, len(listing.notes)) == (False, None, 2)


def test_paths_start_from_the_root_or_from_the_manifest(tmp_path):
    root = make(tmp_path / "videos", "1.mp4", "1.npy", "2.npy", "3.mp4", "3.json")
    rows = f"path,label\n1.mp4,a\n2.npy,a\n{root / '3.mp4'},b\ngone.mp4,b\n"
    listing = find(tmp_path, rows, root=root, layout="coco17")
    assert {clip.id: (clip.video, clip.skeleton) for clip in listing.recordings} == {
        "1.mp4": (root / "1.mp4", root / "1.npy"),
        "2.npy": (None, root / "2.npy"),
        "3.mp4": (root / "3.mp4", None),
        "gone.mp4": (root / "gone.mp4", None),
    }
    assert listing.layout == COCO17
    assert find(root, rows, layout="coco17") == listing
    assert Folder(root=root, manifest="list.csv", layout="coco17").find() == listing


def segments(files, split=lambda file, part: ""):
    rows = (f"{f}.mp4,{'ab'[n]},{split(f, n)},{n},{n + 1}" for f in range(files) for n in range(2))
    return "\n".join(["path,label,split,start,end", *rows])


def test_clips_of_one_file_share_a_group(tmp_path):
    listing = find(tmp_path, segments(3))
    assert [clip.group for clip in listing.recordings] == [
        "0.mp4",
        "0.mp4",
        "1.mp4",
        "1.mp4",
        "2.mp4",
        "2.mp4",
    ]


def groups(folder, cells, **options):
    """`cells` is name:group for each row, in order. Each row is a second of its own."""
    rows = (f"{cell.replace(':', '.mp4,')},a,{n + 1},{n + 2}" for n, cell in enumerate(cells.split()))
    listing = find(folder, "\n".join(["path,group,label,start,end", *rows]), **options)
    return " ".join(str(clip.group) for clip in sorted(listing.recordings, key=lambda clip: clip.start)), listing.notes


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        ("a:anna a: a: b:bob b: b:", "anna anna anna bob bob bob"),  # merged over a file
        ("a:anna a: c: c: b:bob d:", "anna anna anna anna bob bob"),  # merged over a person's files
        ("a:anna b:bob a: b:", "anna bob anna bob"),  # sorted by something else
        ("a: b: a:anna b:bob", "anna bob anna bob"),
        ("a:anna c: b:bob c:", "anna anna bob anna"),
        ("a:anna a: a:bob a: b:", "anna anna bob bob bob"),  # they take turns
        ("x: a:anna b:bob a:", "None anna bob anna"),
    ],
)
def test_an_empty_group_cell_splits_no_file_and_no_person(tmp_path, cells, wanted):
    found, notes = groups(tmp_path, cells)
    assert found == wanted
    assert "empty group takes one" in notes[0]
    assert any("both sides" in note for note in notes) == ("a:anna a: a:bob" in cells)


def test_a_group_is_not_carried_into_another_split(tmp_path):
    listing = find(tmp_path, "path,label,group,split\n1.mp4,a,anna,train\n2.mp4,a,,train\n3.mp4,a,,test\n")
    assert [clip.group for clip in listing.recordings] == ["anna", "anna", None]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        ("Anna_1: anna_2: anna_3: bob_1:", "anna anna anna bob"),
        ("x:Anna x: anna_2: bob_1:", "Anna Anna Anna bob"),
        ("anna_1:Berg Anna_2: bob_1:", "Berg Berg bob"),
    ],
)
def test_one_person_is_one_group_however_spelt(tmp_path, cells, wanted):
    assert groups(tmp_path, cells, group_pattern="^([^_]+)_")[0] == wanted


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (segments(1), "too few files"),
        (segments(3, lambda file, part: ("train", "test")[part]), "cuts through 0.mp4"),
    ],
)
def test_where_files_cannot_stay_whole_it_warns(tmp_path, text, note):
    listing = find(tmp_path, text)
    assert {clip.group for clip in listing.recordings} == {None}
    assert note in listing.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("1.mp4,walk\n", "no header row"),
        ("path,label\n", "no rows"),
        ("path,label\n1.mp4,a\n\n2.mp4,\n", "line 4 has no label"),
        ("path,label\n,a\n", "line 2 has no path"),
        ("path,label\n1, 2.mp4,a\n", "line 2 has more cells"),
        ('path,label\n1.mp4,"a\n2.mp4,b\n', "line 2 has a quote"),
        ("path,path,label\n1.mp4,2.mp4,a\n", "2 columns for `path`"),
        ("path,label,split\n1.mp4,a,train\n2.mp4,a,\n", "line 3 has no split"),
        ("path,label,split\n1.mp4,a,dev\n", "the split `dev`"),
        ("path,label,split\n1.mp4,a,train\n1.mp4,a,test\n", "lines 2 and 3"),
        ("path,label,group,split\n1.mp4,a,anna,train\n2.mp4,a,Anna,test\n", r"anna \(test, train\)"),
        ("path,label,start_min\n1.mp4,a,30\n", "start_min` may not be in seconds"),
        ("path,label,start_frame,end_ms\n1.mp4,a,30,900\n", "in frames and in milliseconds"),
        ("path,label,start_frame\n1.mp4,a,1.5\n", "line 2 has the frame `1.5`"),
        ("path,label,start_frame,end_frame\n1.mp4,a,9,8\n", "ends at frame 8"),
        ("path;label;start_ms\n1.mp4;a;1.500\n", "thousands or a decimal"),
        ("path,label,group,start,end\n1.mp4,a,anna,0,5\n1.mp4,b,bob,4,6\n", "share frames.*anna and bob"),
        ("path,label,group\n1.mp4,a,anna\n1.mp4,b,bob\n", "lines 2 and 3"),
        ("path,label,start,end\n1.mp4,a,5,2\n", "not after its start"),
        ("path,label,start\n1.mp4,a,-1\n", "the time `-1`"),
        ("path,label,start\n1.mp4,a,nan\n", "the time `nan`"),
        ('path,label,start\n1.mp4,a,"1,500"\n', "thousands or a decimal"),
        ("path;label;start;end\n1.mp4;a;0,5;1.500\n", "thousands or a decimal"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, text, message):
    with pytest.raises(ActrecError, match=message):
        find(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_get_the_remedy(tmp_path, encoding):
    with pytest.raises(ActrecError, match="CSV UTF-8"):
        save(tmp_path, ROWS, encoding)


def test_a_missing_manifest_is_named(tmp_path):
    with pytest.raises(ActrecError, match=r"gone\.csv: .*no such file"):
        Folder(manifest=tmp_path / "gone.csv").find()
