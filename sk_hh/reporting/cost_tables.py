"""A table of costs alone: a report needs no features, but `read_tables` does."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sk_hh.readers.errors import TableError
from sk_hh.readers.formats import read_grids
from sk_hh.readers.layout import detect_layout, split_features_and_costs
from sk_hh.readers.words import normalize_name


@contextmanager
def supply_features(
    paths: list[Path],
    measure: str | None,
    solved: Mapping[str, Sequence[str]],
    sheets: Sequence[str],
    ignore: Sequence[str],
    heuristics: Sequence[str],
    categories: Sequence[str],
) -> Iterator[tuple[Path, Path | None]]:
    """Yield the paths of the features and the costs, given the only table, `paths[0]`.

    `sheets` also covers any table of feature costs, `paths[1]`.
    If the table has no features, they are a temporary table of its instances and one constant.
    """
    ignore, names, categories = (
        list(map(normalize_name, each)) for each in (ignore, heuristics, categories)
    )
    path, grid = paths[0], read_grids(paths, list(sheets))[0].drop_columns(ignore)
    table = detect_layout(grid, solved, categories, is_only_table=True)
    try:
        split_features_and_costs(table, names or None, measure)
    except TableError:
        pass  # another cause than the lack of features recurs when the costs are read
    else:
        yield path, None
        return
    with TemporaryDirectory() as directory:
        features_path = Path(directory, "features.csv")
        with features_path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            writer.writerow(["instance", "placeholder feature"])
            writer.writerows((name, 0) for name in dict.fromkeys(table.instances))
        try:
            yield features_path, path
        except TableError as error:
            raise TableError(str(error).replace(str(features_path), str(path))) from None
