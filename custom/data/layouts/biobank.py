"""A folder for each subject with a file for each view, as the pipelines for UK Biobank leave it."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from custom.data.layouts.folders import Folder
from custom.data.layouts.pieces import Whole, join_pieces
from custom.data.names import safe_name
from custom.data.subject import Mask, Scan, Subject, add_error, files_of

_NAME = re.compile(
    r"(?P<maker>(label|seg\d?)_)?(cine_)?(?P<view>sax?|short_axis|(lax?_)?[234]ch?|ch[234])(_cine)?"
    r"(_(?P<phase>e[ds]))?(?P<ending>_gt|_mask|_label|\.seg|_seg)?"
)
_Named = list[tuple[re.Match, Whole]]


def read_subject_folders(folder: Folder) -> list[Subject]:
    if not any(re.search(r"sa|short.axis|[234]c|ch[234]", file.name.lower()) for file in folder.volumes):
        return []
    named: dict[Path, _Named] = defaultdict(list)
    for whole in join_pieces(folder.volumes):
        name = re.sub(r"[\s-]", "_", whole.stem.name.removeprefix(whole.stem.parent.name + "_").lower())
        if match := _NAME.fullmatch(name):
            named[whole.stem.parent].append((match, whole))
    scans = {place: [m for m, _ in matches if not m["maker"] and not m["ending"]] for place, matches in named.items()}
    # With one plainly named file in each, the folders say no more than loose scans do.
    telling = any(
        len(matches) > 1 or any(m["view"][:3] in ("sa", "la_") for m in matches) for matches in scans.values()
    )
    if not telling or 2 * len(named) < len({file.parent for file in folder.volumes}):
        return []
    places = {place: folder.parts(place / "_")[:-1] or (place.name,) for place in named if scans[place]}
    distinct = max(Counter(parts[-1] for parts in places.values()).values()) == 1
    subjects = []
    for place, parts in places.items():
        name = parts[-1] if distinct else "_".join(parts)
        visit = not distinct and len(parts) > 1 and re.search(r"\d", parts[-2])  # as in 1000001/baseline
        subject = Subject(subject=name, patient="_".join(parts[:-1]) if visit else name, scans=[], covariates={})
        _add_scans(subject, named[place], folder)
        subjects.append(subject)
    return subjects


def _add_scans(subject: Subject, named: _Named, folder: Folder) -> None:
    scans: dict[tuple[str, str], Scan] = {}
    # Scans before masks, cines before their frames, and a person's outlines before a pipeline's.
    for match, whole in sorted(named, key=lambda one: (bool(one[0]["ending"] or one[0]["maker"]), "seg" in one[0][0])):
        view = f"{digit[0]}ch" if (digit := re.search(r"\d", match["view"])) else "sax"
        key, files = ((match["phase"] or "").upper(), view), map(Path, files_of(whole.source))
        if whole.problem:
            add_error(subject, f"Subject {subject['subject']}: {whole.problem}")
        if not match["maker"] and not match["ending"]:
            if key in scans:
                problem = f"{scans[key]['stem']} and {whole.stem.name} in {whole.stem.parent} are both its {view}"
                add_error(subject, f"Subject {subject['subject']}: {problem}. Remove one.")
            scans[key] = Scan(source=whole.source, stem=safe_name(whole.stem.name), view=view)
            if key[0]:
                scans[key]["phase"] = key[0]
        elif match["ending"] == "_seg":
            folder.pass_over("STEM_seg is what segmentation writes; STEM_gt is taken as a true mask", files)
        elif match["maker"] and view != "sax":
            folder.pass_over("UK Biobank's long-axis masks outline the atria", files)
        elif key not in scans or "masks" in scans[key]:
            folder.pass_over("it is a mask, but its scan is missing or has another", files)
        else:
            scans[key]["masks"] = [mask := Mask(source=whole.source)]
            if match["maker"]:
                mask["either_order"] = True
    subject["scans"] = [scans[key] for key in sorted(scans, key=lambda key: (key[0], key[1] != "sax", key[1]))]
