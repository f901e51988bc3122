"""A page is passed on to other people, so it shows the names of files and not their paths."""

from collections.abc import Sequence
from pathlib import PurePath


def file_names(paths: Sequence[str]) -> list[str]:
    """Each path's last part. Files of one name also get the nearest folders that tell them apart."""
    parts = [PurePath(path).parts or ("",) for path in paths]
    names = []
    for own in parts:
        rivals = {other for other in parts if other[-1] == own[-1]}
        name = own[-1]
        for depth in range(2, len(own) + 1):
            if len(rivals) == 1:
                break
            alike = {other for other in rivals if other[-depth:] == own[-depth:]}
            if alike != rivals:
                name = str(PurePath(own[-depth].strip("/"), name))
            rivals = alike
        names.append(name)
    return names
